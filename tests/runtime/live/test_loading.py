"""The input shape under --backend cuda, with ONNX Runtime's CPU provider standing in for CUDA's."""

from contextlib import closing
from itertools import chain, repeat
from unittest.mock import Mock

import numpy as np
import pytest

from fruitjet.engines import backends, onnx_runtime
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.live import loading
from fruitjet.runtime.live.models import Model, Models
from fruitjet.runtime.live.settings import Settings
from fruitjet.runtime.sources import CaptureOptions
from tests.support.cameras import wait_for

UPRIGHT = Frame(np.zeros((320, 180, 3), np.uint8))


@pytest.fixture
def models(blob_model, monkeypatch):
    monkeypatch.setitem(onnx_runtime._PROVIDERS, "cuda", "CPUExecutionProvider")
    monkeypatch.setattr(backends, "_require_cuda_provider", lambda: None)
    with closing(Models({"blobs": Model.read(blob_model)}, Settings("blobs", 0.25, 0.5, ()), Mock())) as models:
        yield models


def load(models, peek):
    feed = Mock(peek=peek, source=Mock(is_folder=False))
    loader = loading.Loader(models, [feed], [CaptureOptions()], {"backend": "cuda", "size": 96})
    loader.load(Mock())
    return loader


def shape(models):
    return models.require().detector.engine.info.shape


def test_a_slow_camera_is_waited_for(models):
    load(models, Mock(side_effect=chain([None] * 5, repeat(UPRIGHT))))
    assert shape(models) == (96, 64)


def test_a_camera_that_starts_after_the_wait_gets_its_own_shape(models, monkeypatch):
    monkeypatch.setattr(loading, "_FIRST_FRAME_S", 0)
    peek = Mock(return_value=None)
    loader = load(models, peek)
    assert shape(models) == (64, 96)
    peek.return_value = UPRIGHT
    loader.fit_late_cameras()
    wait_for(lambda: shape(models) == (96, 64))
    assert loader.problem is None
