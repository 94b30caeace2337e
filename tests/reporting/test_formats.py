import csv
import io
import re
from dataclasses import replace

import pytest

from seqexp.reporting.formats import csv_sheet, markdown, plain_table, printable
from seqexp.reporting.latex import escaped, latex_table
from seqexp.reporting.tables import Table


@pytest.mark.parametrize("text", ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", "\r =1"])
def test_a_spreadsheet_finds_no_formula(text):
    header, row = csv.reader(io.StringIO(csv_sheet([{text: text}])))
    assert header == row == [f"'{text.strip()}"]


def test_numbers_stay_numbers():
    sheet = csv_sheet([{"a": -0.125, "b": float("nan")}, {"c": 'é, "x"'}])
    rows = [["a", "b", "c"], ["-0.125", "", ""], ["", "", 'é, "x"']]
    assert list(csv.reader(io.StringIO(sheet))) == rows


def test_markup_is_escaped():
    assert markdown("a|b\n*c* <i> [d](e) _f_ $g$ a_b") == (
        r"a\|b \*c\* \<i\> \[d\](e) \_f\_ \$g\$ a_b"
    )
    assert escaped(r"\x{5%} a_b & [$] --") == r"\textbackslash{}x\{5\%\} a\_b \& {[}\$] -{}-"
    assert printable("a\x1b[2J\udce9 日本") == r"a\x1b[2J\udce9 日本"


def test_latex_sets_a_minus_only_in_figures():
    table = Table("t", "", ["name", "value"], [["run-1", "-0.5 ± 0.1"]])
    assert r"run-1 & $-$0.5 $\pm$ 0.1 \\" in latex_table(table, "t", "tab:t")


def test_latex_opens_and_closes_quotes_and_makes_no_ligature():
    assert escaped("""the "a", ,,b''""") == "the {``}a{''}, ,{},b'{}'"


def wide(columns, rows=1):
    header = ["name", *(f"metric_{n}" for n in range(columns))]
    return Table("t", "", header, [[f"arm{n}", *["1" * 18] * columns] for n in range(rows)])


@pytest.mark.parametrize(
    ("columns", "split_at", "split"),
    [(5, 3, [5]), (6, 0, [3, 3]), (6, 3, [2, 4]), (11, 0, [4, 4, 3])],
)
def test_a_wide_table_is_split_evenly_and_each_block_has_the_names(columns, split_at, split):
    table = replace(wide(columns), split_at=split_at)
    headers = [block.splitlines()[0].split() for block in plain_table(table).split("\n\n")]
    assert [len(header) - 1 for header in headers] == split
    assert [name for header in headers for name in header[1:]] == table.header[1:]
    assert latex_table(table, "t", "tab:t").count("\narm0 & ") == len(split)


def test_a_long_table_goes_on_in_another_float_with_no_row_lost():
    text = latex_table(wide(1, rows=60), "Seeds.", "tab:t")
    assert re.findall(r"\\caption.*\}", text) == [
        r"\caption{Seeds.}\label{tab:t}",
        r"\caption{Continued. Seeds.}",
    ]
    assert re.findall(r"arm(\d+)", text) == [str(n) for n in range(60)]
