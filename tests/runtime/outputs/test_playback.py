import re
import shutil

import pytest

from fruitjet.core.errors import FruitjetError
from fruitjet.core.images import decode_image
from fruitjet.runtime.outputs import encoders, growing_files
from fruitjet.runtime.outputs.growing_files import VideoFile
from tests.support.browser import chromium
from tests.support.cameras import wait_for
from tests.support.media import flat, read_video

ORANGE = (30, 120, 220)
PLAY_FROM = """async (seconds) => {
    const video = document.querySelector("video");
    const until = (name) => new Promise((done, fail) => {
        video.addEventListener(name, done, {once: true});
        video.onerror = () => fail(video.error.message);
    });
    video.load();
    await until("loadeddata");
    video.currentTime = seconds;
    await until("seeked");
    const sought = video.currentTime;
    video.playbackRate = 4;
    video.play();
    await until("ended");
    return [sought, video.currentTime];
}"""


@pytest.fixture
def gstreamer_encoder(program, monkeypatch):
    program("gst-launch-1.0")
    monkeypatch.setattr(growing_files, "choose_encoder", lambda: encoders.GStreamerEncoder)


@pytest.mark.parametrize("encoder", ["usual", "gstreamer_encoder"])
def test_a_browser_plays_and_seeks_a_video_even_one_that_was_never_closed(encoder, program, request, tmp_path):
    pytest.importorskip("playwright")
    if encoder != "usual":
        request.getfixturevalue(encoder)
    video = VideoFile(tmp_path / "closed.mp4", 10, 600_000)
    for number in range(60):
        video.write(flat(ORANGE if number > 30 else 0, 48, 64))
    wait_for(lambda: len(read_video(video.path)[0]) >= 50)
    shutil.copy(str(video.path), str(tmp_path / "killed.mp4"))
    video.close()
    with chromium(program("chromium")) as browser:
        page = browser.new_page()
        for name, least in (("closed.mp4", 5.9), ("killed.mp4", 4.9)):
            (tmp_path / "page.html").write_text(f'<video muted src="{name}">')
            page.goto((tmp_path / "page.html").as_uri())
            sought, ended = page.evaluate(PLAY_FROM, 4.25)
            assert sought == 4.25 < least <= ended <= 6.1
            shown = decode_image(page.locator("video").screenshot())
            assert shown[24, 32].tolist() == pytest.approx(ORANGE, abs=8)


@pytest.mark.usefixtures("gstreamer_encoder")
def test_the_nano_s_pipeline_runs_with_stand_ins_for_nvidia_s_elements(tmp_path, monkeypatch):
    pipeline = encoders._pipeline

    def with_stand_ins(*arguments):
        text, replaced = re.subn(
            r"nvvidconv ! \S+NVMM\S+ ! nvv4l2h264enc [^!]+", "videoconvert ! x264enc ", pipeline(*arguments)
        )
        assert replaced
        return text

    monkeypatch.setattr(encoders, "_has_element", lambda name: True)
    monkeypatch.setattr(encoders, "_pipeline", with_stand_ins)
    video = VideoFile(tmp_path / "a.mp4", 10)
    for seconds in (0, 0.5):
        video.write(flat(ORANGE, 47, 61), seconds)
    video.close()
    pictures, _ = read_video(video.path)
    assert [picture.shape for picture in pictures] == [(48, 64, 3)] * 6
    assert pictures[5][46, 60].tolist() == pytest.approx(ORANGE, abs=5)


def test_with_no_encoder_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(encoders.importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(encoders, "_has_element", lambda name: False)
    with pytest.raises(FruitjetError, match="pip install av"):
        VideoFile(tmp_path / "a.mp4", 10)
    assert not list(tmp_path.iterdir())
