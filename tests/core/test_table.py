import csv

from fruitjet.core.table import Table

TABLE = Table(["Class", "AP_50, %"], [["=cmd|[a]", "-0.5"], ["\u8349\u8393\nx", "10.0"]], best={(1, 1)})


def test_text_lines_up_wide_letters_and_shows_markup_as_it_is():
    assert TABLE.to_text().split("\n") == ["Class      AP_50, %", "=cmd|[a]       -0.5", "\u8349\u8393 x        *10.0"]


def test_csv_holds_no_formula_and_keeps_numbers():
    assert list(csv.reader(TABLE.to_csv().splitlines()))[:2] == [["Class", "AP_50, %"], ["'=cmd|[a]", "-0.5"]]


def test_markdown_and_latex_keep_text_as_text():
    assert TABLE.to_markdown().split("\n")[1:4] == [
        "| --- | --: |",
        r"| =cmd\|\[a\] | -0.5 |",
        "| \u8349\u8393 x | **10.0** |",
    ]
    assert TABLE.to_latex().split("\n")[:5] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Class & AP\_50, \% \\",
        r"\midrule",
        r"=cmd\textbar{}{[}a] & -0.5 \\",
    ]


def test_a_wide_table_comes_in_even_parts_with_its_marks():
    parts = Table(list("-abcdefg"), [list("r1234567")], best={(0, 6)}).parts(6)
    assert [("".join(part.header), part.best) for part in parts] == [("-abcd", set()), ("-efg", {(0, 2)})]
