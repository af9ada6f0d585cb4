"""What a deployment makes of a configuration file, as users save one."""

import pytest
import yaml

from fruitjet.core.errors import FruitjetError
from fruitjet.workflows.boards.agent.switching import model_in, with_model

NAME = '/models/it\'s "new": #1 \\ \u8349\u8393 \U0001f353.onnx'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "# \u8349\u8393, model: none\r\nmodel: old.onnx # mine\r\nconf: 0.3\r\n",
        "conf: 0.3\nModel : 'old.onnx'",
        "---\nmodel:\n  old.onnx\nconf: 0.3\n",
        "model: >-\n  old.onnx\nconf: 0.3\n",
        '{"conf": 0.3, "model":"old.onnx"}',
    ],
)
def test_only_the_model_changes(text, encoding):
    changed = with_model(text.encode(encoding), NAME).decode()
    assert model_in(text.encode(encoding)) == "old.onnx"
    assert {key.lower(): value for key, value in yaml.safe_load(changed).items()} == {"model": NAME, "conf": 0.3}
    assert (changed.count("\r\n"), changed.count("# ")) == (text.count("\r\n"), text.count("# "))


@pytest.mark.parametrize("text", ["conf: 0.3", "model:\nconf: 0.3\n"])
def test_a_missing_model_is_added(text):
    assert not model_in(text.encode())
    assert yaml.safe_load(with_model(text.encode(), NAME)) == {"model": NAME, "conf": 0.3}


@pytest.mark.parametrize(
    "content", [b"", b"\xff", b"source: [rtsp://me:secret@camera", b"model: &m old.onnx\nname: *m", b"{conf: 0.3}"]
)
def test_a_file_that_is_broken_or_would_become_so_is_refused_without_quoting_it(content):
    with pytest.raises(FruitjetError, match=r"^Cannot set the model in \S+serve\.yaml\. It must be valid .* line\.$"):
        with_model(content, NAME)
