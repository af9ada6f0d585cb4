"""The demo, and the bundled model under its name."""

import sys

import pytest

from fruitjet.cli import demo, serve
from fruitjet.core.files import state_dir
from fruitjet.runtime.bundled import STRAWBERRY
from fruitjet.workflows.models import resolve_model
from tests.support.service import Served

DEMO_FOR_SERVE = [sys.executable, "-c", "import sys; sys.argv[1] = 'demo'; from fruitjet.cli.main import main; main()"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_with_nothing_supplied_it_counts_simulated_fruit():
    with Served(command=DEMO_FOR_SERVE) as served:
        served.wait(lambda: served.json("/api/counts")["counts"]["peduncle"])
        stats, counts = served.json("/api/stats"), served.json("/api/counts")
        assert served.json("/api/settings")["classes"] == ["ripe", "unripe"]
    assert counts["total"] == counts["counts"]["ripe"] + counts["counts"]["unripe"]
    assert (stats["model"], stats["source"]["name"]) == ("strawberry", "simulated:0")
    assert not (state_dir() / "fieldlog.sqlite").exists()


@pytest.mark.parametrize(
    ("config", "arguments", "source"),
    [("conf: 0.5", [], "simulated:0"), ("source: csi:0", [], "csi:0"), ("source: csi:0", ["usb:1"], "usb:1")],
)
def test_its_source_may_be_given_or_configured(tmp_path, config, arguments, source):
    (tmp_path / "demo.yaml").write_text(config)
    assert demo.command.make_context("demo", ["--config", "demo.yaml", *arguments]).params["source"] == (source,)


def test_only_a_file_of_that_name_hides_the_bundled_model(tmp_path, blob_model):
    assert resolve_model("strawberry") == resolve_model("Strawberry") == STRAWBERRY
    (tmp_path / "strawberry").mkdir()  # as a data set might be called
    assert resolve_model("strawberry") == STRAWBERRY
    (tmp_path / "strawberry").rmdir()
    (tmp_path / "strawberry").symlink_to(blob_model)
    assert resolve_model("strawberry").samefile(blob_model)


def test_a_config_file_looks_beside_itself_first(tmp_path):
    config = tmp_path / "etc" / "serve.yaml"
    config.parent.mkdir()
    config.write_text("model: strawberry\nextra-model: [strawberry]\nsource: simulated")

    def models():
        values = serve.command.make_context("serve", ["--config", str(config)]).params
        return {values["model"], *values["extra_model"]}

    (tmp_path / "strawberry").touch()
    assert models() == {STRAWBERRY}
    config.with_name("strawberry").touch()
    assert models() == {config.with_name("strawberry")}
