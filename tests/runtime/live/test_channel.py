from unittest.mock import Mock

import pytest

from fruitjet.runtime.live.channel import Channel, Timing


@pytest.mark.parametrize(
    ("kind", "inference_ms", "sharing", "offered"),
    [("camera", 16, 1, 4), ("camera", 240, 1, 30), ("camera", 16, 15, 30), ("folder", 240, 1, None)],
)
def test_detection_falls_behind_a_source_only_while_it_is_busy(kind, inference_ms, sharing, offered, monkeypatch):
    channel = Channel(
        Mock(is_tracked=kind == "camera"), Mock(patience_s=2.5, status=lambda: Mock(fps=30)), None, sharing
    )
    monkeypatch.setattr(channel, "_recent", lambda: [Timing(at / 4, 0, inference_ms, 0, 0, 0) for at in range(5)])
    assert channel.offered_fps() == offered
