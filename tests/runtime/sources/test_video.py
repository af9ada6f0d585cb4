import importlib.util
import os
import shutil
import struct
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import pytest

from fruitjet.core.errors import SourceError
from fruitjet.runtime.outputs.growing_files import VideoFile
from fruitjet.runtime.sources import open_source
from tests.support.cameras import numbered_picture, read_number, wait_for
from tests.support.media import noise

HAS_PYAV = bool(importlib.util.find_spec("av"))
ALL = list(range(30))
FORMS = {
    "index-last.mp4": "-c copy",
    "index-first.MOV": "-c copy -movflags +faststart",
    "fragments.mp4": "-c copy -movflags frag_keyframe+empty_moov",
    "a.mkv": "-c copy",
    "a.webm": "-c:v libvpx",
    "a.avi": "-c:v mjpeg",
}
STREAMS = {"a.ts": "-c copy", "a.h264": "-c copy", "a.mjpeg": ""}


def numbers(path):
    return [read_number(frame.image) for frame in open_source(str(path)).frames()]


def turned(clip, path, degrees):
    """Sets the track's display matrix, as a phone does."""
    data = bytearray(clip.read_bytes())
    cosine, sine = (round(function(np.radians(degrees))) << 16 for function in (np.cos, np.sin))
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, cosine, sine, 0, -sine, cosine)
    path.write_bytes(data)
    return path


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


def test_a_video_describes_itself_and_its_frames(clip):
    source = open_source(str(clip))
    assert (source.kind, source.name, source.path, source.fps, source.frame_count) == ("video", "row.mp4", clip, 30, 30)
    for _ in range(2):
        assert [(frame.source, frame.number) for frame in source.frames()] == [("row.mp4", number) for number in ALL]


@pytest.mark.parametrize(("name", "options"), [*FORMS.items(), *STREAMS.items()])
def test_every_container_gives_every_frame(clip, ffmpeg, tmp_path, name, options):
    path = tmp_path / name
    ffmpeg("-i", clip, *options.split(), path)
    assert numbers(path) == ALL
    offsets = [frame.offset for frame in open_source(str(path)).frames()]
    assert offsets == pytest.approx(np.arange(30) * offsets[1], abs=0.02)
    assert offsets[1] == pytest.approx(1 / 30, abs=0.007)  # JPEGs end to end are taken for 25 a second


@pytest.mark.parametrize("is_blanked", [False, True])
@pytest.mark.parametrize("name", ["index-first.mov", "a.mkv", "a.avi"])
def test_a_video_that_is_cut_short_gives_its_frames_and_says_so(clip, ffmpeg, tmp_path, caplog, name, is_blanked):
    path, seen = tmp_path / name, []
    options = "-vf noise=alls=20:allf=t -c:v mjpeg -q:v 1 -movflags +faststart -timecode 01:00:00:00"
    ffmpeg("-stream_loop", 5, "-i", clip, *options.split(), path)
    size = path.stat().st_size
    os.truncate(path, size // 2)
    os.truncate(path, size if is_blanked else size // 2)
    with pytest.raises(SourceError, match="cut short") if HAS_PYAV or is_blanked else ExitStack():
        seen.extend(read_number(frame.image) for frame in open_source(str(path)).frames())
    assert seen[:80] == (ALL * 3)[:80]
    assert ("cut short" in caplog.text) == (not HAS_PYAV and not is_blanked)


def test_a_video_that_has_lost_its_index_is_refused(clip, ffmpeg, tmp_path):
    path = tmp_path / "index-last.mp4"
    ffmpeg("-i", clip, "-c", "copy", path)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(SourceError, match="cut short"):
        open_source(str(path))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_our_own_video_is_read_up_to_a_power_cut(tmp_path, suffix, caplog):
    video, cut = VideoFile(tmp_path / f"a{suffix}", 10), tmp_path / f"cut{suffix}"
    for number in range(60):
        video.write(noise(number, 48, 64))
    wait_for(lambda: video.size() > 50_000)
    unfinished = video.path.read_bytes()
    video.close()
    bytes_per_frame = video.path.stat().st_size / 60
    for length in np.random.RandomState(0).randint(20_000, len(unfinished), 4):
        for zeros in (0, 70_000):  # a file's new length can reach the disk before its data
            cut.write_bytes(unfinished[:length] + bytes(zeros))
            assert len(numbers(cut)) == pytest.approx(length / bytes_per_frame, abs=7)
    assert not caplog.text


@pytest.mark.parametrize("name", ["take %d.mp4", "10:30 é.mp4", "latin-\udce9.mp4", "no suffix"])
def test_a_name_is_only_a_name(clip, tmp_path, name):
    assert numbers(shutil.copy(clip, tmp_path / name)) == ALL


def test_whole_videos_may_misstate_their_length(clip, ffmpeg, tmp_path):
    ffmpeg("-ss", 0.5, "-i", clip, "-c", "copy", tmp_path / "trimmed.mp4")
    ffmpeg("-i", clip, "-f", "lavfi", "-i", "sine=d=3", "-c:v", "copy", "-c:a", "flac", tmp_path / "long-sound.mkv")
    ffmpeg("-i", clip, "-c", "copy", "-output_ts_offset", 100, tmp_path / "late.mkv")
    ffmpeg("-itsscale", 10, "-i", clip, "-c", "copy", tmp_path / "slow.mp4")
    ffmpeg("-ss", 5, "-i", tmp_path / "slow.mp4", "-c", "copy", tmp_path / "much-trimmed.mp4")
    whole = {"trimmed.mp4": ALL[15:], "much-trimmed.mp4": ALL[15:], "long-sound.mkv": ALL, "late.mkv": ALL}
    for name, expected in whole.items():
        assert open_source(str(tmp_path / name)).frame_count > len(expected)
        assert numbers(tmp_path / name) == expected


def test_a_long_run_of_sound_packets_is_not_damage(clip, ffmpeg, tmp_path):
    gap = "-vf setpts=PTS+gte(N\\,15)*12/TB -vsync vfr -af asetnsamples=16 -c:a pcm_u8"
    ffmpeg("-i", clip, "-f", "lavfi", "-i", "sine=d=13:r=8000", *gap.split(), tmp_path / "a.mkv")
    frames = list(open_source(str(tmp_path / "a.mkv")).frames())
    assert [read_number(frame.image) for frame in frames] == ALL
    assert [frame.offset for frame in frames] == pytest.approx([n / 30 + 12 * (n >= 15) for n in ALL], abs=0.002)


def test_trailers_and_unknown_lengths_are_not_damage(clip, ffmpeg, tmp_path):
    path = tmp_path / "video"
    piped = [ffmpeg("-i", clip, "-f", form, "-", stdout=subprocess.PIPE).stdout for form in ("avi", "matroska")]
    for data in (clip.read_bytes() + b"a camera's own notes", clip.read_bytes() + bytes(9000), *piped):
        path.write_bytes(data)
        assert numbers(path) == ALL


@pytest.mark.parametrize("blanked", [(0.5, 0.6), (0.5, 1)])
def test_damage_inside_a_whole_container_is_an_error_after_the_good_frames(clip, ffmpeg, tmp_path, capfd, blanked):
    path = tmp_path / "a.mp4"
    options = "-g 1 -vf noise=alls=20:allf=t -qp 1 -preset ultrafast -movflags +faststart"
    ffmpeg("-r", 5, "-i", clip, *options.split(), path)
    data = np.fromfile(str(path), np.uint8)
    data[int(len(data) * blanked[0]) : int(len(data) * blanked[1])] = 0
    data.tofile(str(path))
    seen = []
    with pytest.raises(SourceError, match=r"damaged or cut short after 1\d frames"):
        seen.extend(read_number(frame.image) for frame in open_source(str(path)).frames())
    assert seen[:10] == ALL[:10]
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_phone_video_is_as_upright_as_ffmpeg_shows_it(clip, ffmpeg, tmp_path, degrees):
    path = turned(clip, tmp_path / "phone.mp4", degrees)
    shown = ffmpeg("-i", path, "-frames", 1, "-f", "rawvideo", "-pix_fmt", "bgr24", "-", stdout=subprocess.PIPE).stdout
    image = next(open_source(str(path)).frames()).image
    assert image.shape == ((96, 160, 3) if degrees == 180 else (160, 96, 3))
    assert difference(image.ravel(), np.frombuffer(shown, np.uint8)) < 2


def test_a_feed_loops_at_the_videos_own_rate_and_counts_what_was_not_taken(clip, watch):
    started = time.monotonic()
    feed, seen = watch(clip)
    wait_for(lambda: len(seen) >= 35)
    feed.close()
    assert [(frame.number, read_number(frame.image)) for frame in seen[:35]] == [(n % 30, n % 30) for n in range(35)]
    assert seen[34].captured - started >= 34 / 30
    assert feed.status()[2:5] == (len(seen), len(seen) - 1, 0)
    assert (feed.take(), feed.take(), feed.peek(), feed.is_alive()) == (seen[-1], None, seen[-1], False)


def test_a_jetson_loops_a_video_through_its_decoder(clip, tmp_path, jetson, watch, caplog):
    path = turned(clip, tmp_path / 'a "b" ! c\\.mp4', 90)
    _, seen = watch(path)
    wait_for(lambda: len(seen) >= 32)
    assert [frame.number for frame in seen[:32]] == [*ALL, 0, 1]
    assert difference(seen[29].image, np.rot90(numbered_picture(29, 160, 96), -1)) < 5
    assert len(jetson.jobs) >= 2
    assert "CPU" not in caplog.text


@pytest.mark.parametrize(
    "decoder", ["videoflip video-direction=180 ! videoconvert", "videoconvert ! identity error-after=1"]
)
def test_a_wrong_or_failing_hardware_decoder_gives_way_to_the_cpu(clip, jetson, watch, caplog, decoder):
    jetson.stand_ins["nvvidconv"] = decoder
    _, seen = watch(clip)
    wait_for(lambda: len(seen) >= 3)
    assert [read_number(frame.image) for frame in seen[:3]] == [0, 1, 2]
    assert caplog.text.count("Decoding row.mp4 on the CPU") == 1
