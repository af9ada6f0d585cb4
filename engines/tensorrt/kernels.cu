// The GPU's work before and after the network. It uses no header and no double, for the sake of the Nano.

// The letterbox scales an 8-bit frame into a network input: padded, planar RGB, 0 to 1. One thread makes one pixel.
// Pixel centres line up as in OpenCV's INTER_LINEAR, so that the CPU letterbox agrees with it.

struct Neighbours {
    int first;
    int second;
    float weight;  // of the second
};

__device__ Neighbours neighbours(int position, int scaled_length, int plane_length) {
    float centre = fmaxf((position + 0.5f) * plane_length / scaled_length - 0.5f, 0.0f);
    int first = min((int)centre, plane_length - 1);
    Neighbours found = {first, min(first + 1, plane_length - 1), centre - first};
    return found;
}

__device__ float mix(float first, float second, float weight) {
    return first + (second - first) * weight;
}

// One channel of a plane that has `width` pixels of `step` bytes in each row.
__device__ float sample(const unsigned char* channel, int width, int step, Neighbours rows, Neighbours columns) {
    const unsigned char* upper = channel + rows.first * width * step;
    const unsigned char* lower = channel + rows.second * width * step;
    float above = mix(upper[columns.first * step], upper[columns.second * step], columns.weight);
    float below = mix(lower[columns.first * step], lower[columns.second * step], columns.weight);
    return mix(above, below, rows.weight);
}

// `step` is 3 for BGR, 4 for BGRx and 1 for NV12, whose chroma follows its luma. The floats convert NV12 to BGR.
extern "C" __global__ void letterbox(
    const unsigned char* __restrict__ frame, float* __restrict__ tensor,
    int frame_height, int frame_width, int height, int width, int scaled_height, int scaled_width,
    int top, int left, int padding, int step,
    float luma_gain, float luma_offset, float blue_u, float green_u, float green_v, float red_v
) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;

    float bgr[3] = {(float)padding, (float)padding, (float)padding};
    if (x >= left && x < left + scaled_width && y >= top && y < top + scaled_height) {
        Neighbours rows = neighbours(y - top, scaled_height, frame_height);
        Neighbours columns = neighbours(x - left, scaled_width, frame_width);
        if (step == 1) {
            float luma = luma_gain * sample(frame, frame_width, 1, rows, columns) + luma_offset;
            const unsigned char* chroma = frame + frame_height * frame_width;
            int chroma_width = (frame_width + 1) / 2;
            rows = neighbours(y - top, scaled_height, (frame_height + 1) / 2);
            columns = neighbours(x - left, scaled_width, chroma_width);
            float u = sample(chroma, chroma_width, 2, rows, columns) - 128.0f;
            float v = sample(chroma + 1, chroma_width, 2, rows, columns) - 128.0f;
            bgr[0] = luma + blue_u * u;
            bgr[1] = luma + green_u * u + green_v * v;
            bgr[2] = luma + red_v * v;
        } else {
            for (int channel = 0; channel < 3; ++channel) {
                bgr[channel] = sample(frame + channel, frame_width, step, rows, columns);
            }
        }
    }
    for (int plane = 0; plane < 3; ++plane) {
        float level = fminf(fmaxf(floorf(bgr[2 - plane] + 0.5f), 0.0f), 255.0f);
        tensor[(plane * height + y) * width + x] = level * (1.0f / 255.0f);
    }
}

// A candidate is a row of the network's outputs whose best score is above the threshold.
struct Candidate {
    float box[4];
    float score;
    int class_id;
    int row;
};

// Appends the candidates to `kept`, in any order. It has room for every row, after a first slot that holds the count.
// One thread takes one score, so that neighbouring threads read neighbouring memory and nearly all end at once.
extern "C" __global__ void keep_candidates(
    const float* __restrict__ boxes, const float* __restrict__ scores, Candidate* kept,
    int rows, int classes, float threshold
) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= rows * classes) return;
    float score = scores[index];
    if (!(score > threshold)) return;

    int row = index / classes, class_id = index % classes;
    for (int other = 0; other < classes; ++other) {
        float rival = scores[row * classes + other];
        if (rival > score || (rival == score && other < class_id)) return;
    }
    const float* box = boxes + 4 * row;
    Candidate candidate = {{box[0], box[1], box[2], box[3]}, score, class_id, row};
    kept[1 + atomicAdd(&kept[0].row, 1)] = candidate;
}
