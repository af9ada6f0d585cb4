import pytest

from fruitjet.runtime.fieldlog import field_log


@pytest.fixture(autouse=True)
def _saving_only_when_asked(monkeypatch):
    monkeypatch.setattr(field_log, "SAVE_EVERY_S", 3600)
