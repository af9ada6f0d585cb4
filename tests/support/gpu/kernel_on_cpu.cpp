// Just enough of CUDA to run the kernels' own source, one thread after another.
#define __global__
#define __device__
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define floorf __builtin_floorf

struct Index { unsigned x, y; };
static __thread Index blockIdx, blockDim, threadIdx;
static int min(int a, int b) { return a < b ? a : b; }
static int atomicAdd(int* address, int value) { return (*address += value) - value; }

#include SOURCE

extern "C" int architecture() { return ARCHITECTURE; }

// Backwards, because a GPU promises no order.
template <typename Kernel, typename... Arguments>
static void launch(const unsigned* sizes, Kernel kernel, Arguments... arguments) {
    blockDim = {sizes[2], sizes[3]};
    for (unsigned y = sizes[1] * blockDim.y; y--;) {
        for (unsigned x = sizes[0] * blockDim.x; x--;) {
            blockIdx = {x / blockDim.x, y / blockDim.y};
            threadIdx = {x % blockDim.x, y % blockDim.y};
            kernel(arguments...);
        }
    }
}

// Their parameters are the kernels', so a change to those that is not made here too fails to compile.
extern "C" void launch_letterbox(
    const unsigned* sizes, const unsigned char* frame, float* tensor,
    int a, int b, int c, int d, int e, int f, int g, int h, int i, int j,
    float k, float l, float m, float n, float o, float p
) {
    launch(sizes, letterbox, frame, tensor, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p);
}

extern "C" void launch_keep_candidates(
    const unsigned* sizes, const float* boxes, const float* scores, Candidate* kept, int a, int b, float c
) {
    launch(sizes, keep_candidates, boxes, scores, kept, a, b, c);
}
