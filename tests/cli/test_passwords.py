import pytest

from tests.support.commands import fruitjet

ADDRESS = "rtsp://admin:my SECRET@127.0.0.1:1/live"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("detect strawberry simulated ADDRESS", 2),
        ("detect strawberry simulated -o ADDRESS", 2),
        ("serve --config serve.yaml", 1),
    ],
)
def test_a_misplaced_address_is_refused_without_its_password(arguments, status, tmp_path):
    (tmp_path / "serve.yaml").write_text(f"model: strawberry\nsource: simulated\ncamera-size: {ADDRESS}\n")
    words = [ADDRESS if word == "ADDRESS" else word for word in arguments.split()]
    done = fruitjet(*words, expect=status, cwd=str(tmp_path))
    assert "Error" in done.stderr
    assert "SECRET" not in done.stdout + done.stderr
