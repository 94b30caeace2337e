import csv
import io

import pytest

from seqexp.reporting.formats import csv_sheet, latex, latex_table, markdown, printable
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
    assert latex(r"\x{5%} a_b & [$] --") == r"\textbackslash{}x\{5\%\} a\_b \& {[}\$] -{}-"
    assert printable("a\x1b[2J\udce9 日本") == r"a\x1b[2J\udce9 日本"


def test_latex_sets_a_minus_only_in_figures():
    table = Table("t", "", ["name", "value"], [["run-1", "-0.5 ± 0.1"]])
    assert r"run-1 & $-$0.5 $\pm$ 0.1 \\" in latex_table(table, "t")
