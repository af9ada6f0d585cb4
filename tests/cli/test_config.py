import pytest

from fruitjet.cli.config import SourceEntry
from fruitjet.cli.serve import command
from fruitjet.core.errors import FruitjetError

CLEAN = (
    "model: a.onnx\nsource:\n  - usb:0\n  - clip.mp4\nconf: 0.4\ncamera-size: 1280x720\nextra-model: b.pt\nrecord:\n"
)


def read(tmp_path, content, *arguments):
    (tmp_path / "clip.mp4").touch()
    (tmp_path / "serve.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return command.make_context("serve", ["--config", str(tmp_path / "serve.yaml"), *arguments]).params


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("camera-size", "Camera_Size").replace("0x7", "0 X 7").replace("0.4", "'0.4'  # strict"),
    ],
)
def test_the_file_gives_arguments_and_options(tmp_path, content):
    values = read(tmp_path, content)
    assert (values["model"], values["extra_model"]) == (tmp_path / "a.onnx", (tmp_path / "b.pt",))
    assert values["source"] == ("usb:0", str(tmp_path / "clip.mp4"))
    assert (values["conf"], values["camera_size"], values["record"], values["port"]) == (0.4, (1280, 720), None, 8000)


def test_a_tilde_is_home_unless_it_names_no_user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    values = read(tmp_path, "model: ~/a.onnx\nsource: usb:0\nrecord: ~clips")
    assert (values["model"], values["record"]) == (tmp_path / "home/a.onnx", tmp_path / "~clips")


def test_a_source_may_have_its_own_name_and_camera_options(tmp_path):
    entries = "[csi:0, {address: clip.mp4, Name: 7, rotate: 180, camera_size: 640x480, flip: }]"
    values = read(tmp_path, f"model: a.onnx\nclasses: [ripe, 草莓]\nhide-scores: yes\nsource: {entries}")
    own = SourceEntry(str(tmp_path / "clip.mp4"), "7", {"rotate": "180", "camera_size": (640, 480)})
    assert (values["source"], values["classes"], values["hide_scores"]) == (("csi:0", own), ("ripe", "草莓"), True)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("[{name: left}]", "give its address"),
        ("[{address: 'usb:0', rotat: 90}]", "Did you mean 'rotate'"),
        ("[{address: 'usb:0', rotate: 45}]", "line 2: rotate: '45' is not one of"),
        ("[{address: 'usb:0', name: a}, {address: 'usb:1', name: A}]", "two sources are named"),
    ],
)
def test_a_mistake_in_a_source_is_named(tmp_path, entries, message):
    with pytest.raises(FruitjetError, match=message):
        read(tmp_path, f"model: a.onnx\nsource: {entries}")


def test_the_command_line_wins(tmp_path):
    values = read(tmp_path, CLEAN, "c.onnx", "csi:0", "--conf", "0.7")
    assert (str(values["model"]), values["source"], values["conf"]) == ("c.onnx", ("csi:0",), 0.7)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prot: 80", "line 9: unknown key 'prot'. Did you mean 'port'"),
        ("conf: 0.5", "'conf' is given twice"),
        ("iou: 0,5", "line 9: iou: '0,5' is not a valid"),
        ("iou: nan", "line 9: iou: 'nan' is not a number"),
        ("port: [1, 2]", "give one value"),
        ("host: ''", "give a value"),
        ("host: [rtsp://admin:hunter2@camera", "not valid YAML"),
        ("rtsp://admin:hunter2@camera: 1", "unknown key"),
    ],
)
def test_a_mistake_is_named_without_quoting_passwords(tmp_path, line, message):
    with pytest.raises(FruitjetError, match=message) as raised:
        read(tmp_path, CLEAN + line)
    assert "hunter2" not in str(raised.value)
