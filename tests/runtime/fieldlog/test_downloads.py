import csv
import io
import json
import subprocess
from xml.etree import ElementTree

import pytest

from fruitjet.core.files import state_dir
from fruitjet.runtime.fieldlog import field_log
from fruitjet.runtime.fieldlog.downloads import Origin, fruit_csv, fruit_geojson, rows_csv
from fruitjet.runtime.fieldlog.records import NO_POSITION, Fruit, Position
from tests.runtime.fieldlog.scenes import CAMERA, open_log, show
from tests.support.commands import fruitjet

NAMES = ("草莓", "=2+2", "total")
ROW_NAMES = ("=1+1", 'فراولة, "b"', "a;=1+1", "@SUM(1)")
TABLE, OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))


class Walk:
    """A GPS receiver that moves north each time it is asked."""

    latitude = 51.0

    def position(self):
        self.latitude += 0.5
        return Position(self.latitude, -1.25, "2027-01-02T10:00:00.000+00:00")


@pytest.fixture
def log():
    with open_log(state_dir(), gps=Walk()) as log:
        for name in ROW_NAMES:
            log.next_row(log.sources, name)
            show(log, [0, 0, 1, 2], names=NAMES)
    return log


def parsed(text):
    assert text[0] == "\ufeff"
    return list(csv.DictReader(io.StringIO(text[1:])))


def test_each_class_has_a_column_across_boards(log):
    ours = log.rows()[0].to_json()
    theirs = {**ours, "board": "other", "counts": {"TOTAL": 7, "pear": 1}, "total": 8}
    first, second = parsed(rows_csv([ours, theirs]))
    columns = ("board", "草莓", "'=2+2", "total (class)", "pear", "total")
    assert [first[column] for column in columns] == ["cart", "2", "1", "1", "0", "4"]
    assert [second[column] for column in columns] == ["other", "0", "0", "7", "1", "8"]


@pytest.mark.parametrize("position", [NO_POSITION, Position(0.0, -1.25), Position(51.5, 0.0, "2027-01-02T10:00:01")])
def test_a_line_of_fruit_reads_back_as_its_record(position):
    origin = Origin("cart", 'a "b",\nc', 4, "north")
    one = Fruit(7, 'x,"y"', 0.5, 1.0, 2.0, 3.5, 4.0, 0, "2027-01-02T10:00:00", *position)
    (line,) = parsed("".join(fruit_csv([(origin, [one])])))
    assert list(line.values()) == ["" if value is None else str(value) for value in (*origin, *one)]


def test_geojson_has_longitude_first_and_a_feature_for_each_fruit(log):
    features = json.loads("".join(fruit_geojson(log.fruit())))["features"]
    assert (len(features), features[0]["geometry"]) == (16, {"type": "Point", "coordinates": [-1.25, 51.5]})
    assert features[0]["properties"]["row"] == "=1+1"
    assert json.loads("".join(fruit_geojson([])))["features"] == []


def test_the_map_gets_few_points_that_add_up_to_the_shown_fruit(log, monkeypatch):
    monkeypatch.setattr(field_log, "MAX_PLACES", 4)
    log.note_settings({"hidden": ["草莓"]})
    assert log.positions(4) == [(4, 52.5, -1.25, 2), (4, 52.5, -1.25, 2), (5, 53, -1.25, 2)]


def test_the_command_reads_the_file_with_no_service(log, tmp_path):
    table = fruitjet("counts", "--csv", tmp_path / "rows.csv", "--fruit", tmp_path / "fruit.csv").stdout.splitlines()
    assert table[1].split()[:3] + table[1].split()[-1:] == ["@SUM(1)", "cart", CAMERA, "4"]
    assert (tmp_path / "rows.csv").read_bytes().decode() == rows_csv([row.to_json() for row in log.rows()])
    assert len(parsed((tmp_path / "fruit.csv").read_bytes().decode())) == 16


def test_libreoffice_shows_any_script_and_runs_no_formula(log, tmp_path, program):
    (tmp_path / "rows.csv").write_bytes(rows_csv([row.to_json() for row in log.rows()]).encode())
    (tmp_path / "fruit.csv").write_bytes("".join(fruit_csv(log.fruit())).encode())
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    utf8 = "--infilter=CSV:44,34,76"  # its import dialog takes this from the BOM, but its command line does not
    command = [program("soffice"), profile, "--headless", utf8, "--convert-to", "fods", "rows.csv", "fruit.csv"]
    subprocess.run(command, cwd=str(tmp_path), check=True, stdout=subprocess.DEVNULL)
    for name, number in (("rows", "4"), ("fruit", "-1.25")):
        cells = ElementTree.parse(str(tmp_path / f"{name}.fods")).iter(f"{TABLE}table-cell")
        kinds = {"".join(cell.itertext()).strip(): cell.get(f"{OFFICE}value-type") for cell in cells}
        assert "formula=" not in (tmp_path / f"{name}.fods").read_text(encoding="utf-8")
        assert {kinds[text] for text in ("草莓", "'=2+2", "'=1+1", 'فراولة, "b"', "a;=1+1")} == {"string"}
        assert kinds[number] == "float"
