"""A log that cannot be written or read, and counts from fruitjet 0.1.0."""

import errno
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fruitjet.runtime.fieldlog import counting, database
from fruitjet.runtime.fieldlog.database import FILE_NAME, LogError
from fruitjet.runtime.fieldlog.field_log import FieldLog
from tests.runtime.fieldlog.scenes import counts, fruit, open_log, show
from tests.support.disks import small_disk

RELEASED = Path(__file__).with_name("counts-0.1.0.json")  # written by that version's service
CHANNEL = "http://admin:pw@127.0.0.1:37841/stream?channel="


def fill(folder):
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        (folder / "filler").write_bytes(bytes(2**23))
    return folder / "filler"


def test_a_full_disk_is_reported_refuses_a_new_row_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "MAX_UNSAVED", 3)
    with small_disk(tmp_path / "card") as card:
        with open_log(card) as log:
            show(log, [0, 0])
        (card / f"{FILE_NAME}-journal").unlink()  # or its pages would be room enough
        filler = fill(card)
        with open_log(card) as log:
            assert "disk is full" in log.problem
            ids = show(log, [0, 0, 1, 1, 1])
            with pytest.raises(LogError, match="disk is full"):
                log.next_row(log.sources, None)
            assert show(log, [0, 0, 1, 1, 1, 2])[:5] == ids
            assert (counts(log), len(fruit(log))) == ([{"ripe": 2, "unripe": 3, "peduncle": 1}], 5)
            filler.unlink()
            log.save()
            assert log.problem is None
            assert counts(FieldLog(card, "")) == [{"ripe": 2, "unripe": 3, "peduncle": 1}]


def test_a_full_disk_is_reported_before_any_write_fails(tmp_path):
    with small_disk(tmp_path / "card") as card, open_log(card) as log:
        fill(card)
        log.save()
        assert ("disk is full" in log.problem, log.free_bytes) == (True, 0)


def test_counting_goes_on_until_a_log_that_cannot_be_opened_can(tmp_path):
    with open_log(tmp_path) as log:
        earlier = show(log, [0])
    (tmp_path / FILE_NAME).rename(tmp_path / "away")
    (tmp_path / FILE_NAME).mkdir()
    with open_log(tmp_path) as log:
        ids = show(log, [1, 1])
        assert ("unable to open" in log.problem, log.sources[0].counting.counts()) == (True, {"unripe": 2})
        (tmp_path / FILE_NAME).rmdir()
        (tmp_path / "away").rename(tmp_path / FILE_NAME)
        log.save()
        assert (log.problem, counts(log)) == (None, [{"ripe": 1, "unripe": 2}])
    assert not set(earlier) & set(ids)


def test_a_log_that_another_program_has_locked_is_written_later(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_S", 0)
    with open_log(tmp_path) as log:
        show(log, [0])
        with closing(sqlite3.connect(str(tmp_path / FILE_NAME))) as other:
            other.execute("BEGIN EXCLUSIVE")
            log.save()
            assert "locked" in log.problem
    assert (log.problem, counts(FieldLog(tmp_path, ""))) == (None, [{"ripe": 1}])


@pytest.mark.parametrize("damage", [lambda data: b"not a database" * 99, lambda data: data[:5000]])
def test_a_damaged_log_is_kept_aside_and_a_new_one_started(tmp_path, damage):
    with open_log(tmp_path) as log:
        show(log, [0])
    damaged = damage((tmp_path / FILE_NAME).read_bytes())
    (tmp_path / FILE_NAME).write_bytes(damaged)
    with open_log(tmp_path) as log:
        show(log, [1])
    (aside,) = tmp_path.glob("*.damaged-*")
    assert (aside.read_bytes(), aside.name in log.problem, counts(log)) == (damaged, True, [{"unripe": 1}])


def test_a_newer_log_is_left_alone(tmp_path):
    with closing(sqlite3.connect(str(tmp_path / FILE_NAME))) as newer:
        newer.execute("PRAGMA user_version = 2")
    before = (tmp_path / FILE_NAME).read_bytes()
    with open_log(tmp_path) as log:
        show(log, [0])
    assert ("newer fruitjet" in log.problem, (tmp_path / FILE_NAME).read_bytes()) == (True, before)


def test_the_released_counts_become_open_rows_that_their_cameras_add_to(tmp_path):
    shutil.copy(str(RELEASED), str(tmp_path / "counts.json"))
    released = json.loads(RELEASED.read_text())["counts"]
    assert {row.source: row.counts for row in FieldLog(tmp_path, "").rows()} == released
    assert [path.name for path in tmp_path.iterdir()] == ["counts.json"]
    for sources in ([f"{CHANNEL}1", (f"{CHANNEL}2", "left")], [(f"{CHANNEL}2", "left")]):
        with open_log(tmp_path, *sources) as log:
            show(log, [0], source=-1)
            assert log.sources[-1].counting.counts() == {"草莓": 1, "ripe": 1}
    assert [(row.ended, sum(row.counts.values())) for row in log.rows()] == [(None, 2)] * 3 + [(None, 1)]
    assert (log.rows()[2].board, log.rows()[2].source) == ("cart", "left")
    assert (tmp_path / "counts.json").read_bytes() == RELEASED.read_bytes()


def test_only_what_the_old_version_added_is_migrated_again(tmp_path):
    for count in (5, 8):
        text = json.dumps({"format_version": 1, "counts": {"/dev/video0": {"ripe": count}}}, indent=1)
        (tmp_path / "counts.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        with open_log(tmp_path, "usb:0") as log:
            assert log.sources[0].counting.counts() == {"ripe": count}
    (tmp_path / FILE_NAME).unlink()
    with open_log(tmp_path, "usb:0") as log:
        assert counts(log) == [{}]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\0",
        b"[]",
        b'{"format_version": 2, "counts": {}}',
        b'{"format_version": 1, "counts": {"a": {"b": -1}}}',
    ],
)
def test_old_counts_that_cannot_be_read_are_reported_and_left_alone(tmp_path, content):
    (tmp_path / "counts.json").write_bytes(content)
    with open_log(tmp_path) as log:
        show(log, [0])
    assert ("counts.json" in log.problem, counts(log)) == (True, [{"ripe": 1}])
    assert (tmp_path / "counts.json").read_bytes() == content
