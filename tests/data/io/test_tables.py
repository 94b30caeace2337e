import pytest

from seqexp.data.io.tables import table_rows
from seqexp.errors import SeqexpError


def texts(path, content, **settings):
    path.write_bytes(content.encode())
    rows = table_rows(path, {"text": ["text"]}, {}, "utf-8-sig", **settings)
    return {number: row["text"] for number, row in rows}


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    content = 'Export\r\n\r\nn; TEXT \r\n1;"a;\r\nb"\r\n;\r\nn; TEXT \r\n2;NA\r\n'
    assert texts(tmp_path / "t.csv", content) == {4: "a;\nb", 7: "NA"}


def test_bare_quotation_marks_are_text_only_where_no_cell_spans_lines(tmp_path):
    content = 'text\tn\n"Go," she said\t1\n"Open\t2\n"a ""b"""\t3\n'
    found = texts(tmp_path / "t.tsv", content, multiline=False)
    assert found == {2: '"Go," she said', 3: '"Open', 4: 'a "b"'}
    assert texts(tmp_path / "t.tsv", content) == found
    with pytest.raises(SeqexpError, match="row 2: a quotation mark is out of place"):
        texts(tmp_path / "t.tsv", content + '"two\nlines"\t4\n')


def test_two_stray_quotation_marks_swallow_no_rows(tmp_path):
    content = 'text\tn\n"We waited.\t1\nGood.\t2\nNever again."\t3\n'
    assert texts(tmp_path / "t.tsv", content) == {2: '"We waited.', 3: "Good.", 4: 'Never again."'}
    assert texts(tmp_path / "t.tsv", 'text\tn\n"two\nlines"\t4\n') == {2: "two\nlines"}
    with pytest.raises(SeqexpError, match=r"row 2: .* takes in the rows after it"):
        texts(tmp_path / "t.tsv", content + '"two\nlines"\t4\n')


def test_two_stray_quotation_marks_join_no_cells(tmp_path):
    content = 'text\treply\tn\n"We waited.\tNever again."\t1\n"Good."\tYes\t2\n'
    assert texts(tmp_path / "t.tsv", content) == {2: '"We waited.', 3: "Good."}


def test_surplus_cells_are_refused(tmp_path):
    with pytest.raises(SeqexpError, match="row 3: 3 cells under a header of 2"):
        texts(tmp_path / "t.csv", "n,text\n1,a,\n2,b,c\n")


def test_a_name_in_the_header_may_be_wrapped(tmp_path):
    assert texts(tmp_path / "t.csv", 'text,"size\n(cm)"\na,1\n') == {2: "a"}
    with pytest.raises(SeqexpError, match="row 1: a quotation mark is out of place"):
        texts(tmp_path / "t.csv", 'text,"size\na,1\nb,2\n')


def test_a_short_last_row_is_cut_off_unless_others_are_short_too(tmp_path):
    assert texts(tmp_path / "t.csv", "text,n\na\nb") == {2: "a", 3: "b"}
    with pytest.raises(SeqexpError, match="ends in the middle of row 3"):
        texts(tmp_path / "t.csv", "text,n\na,1\nb")


def test_json_cells_are_not_spelled_as_python_would(tmp_path):
    assert texts(tmp_path / "t.jsonl", '{"text": NaN, "n": []}\n{"text": 1.10}') == {
        1: "",
        2: "1.10",
    }
    with pytest.raises(SeqexpError, match="row 1: text is a list"):
        texts(tmp_path / "t.jsonl", '{"text": ["a", "b"]}')
    with pytest.raises(SeqexpError, match="row 1: text has half of a character"):
        texts(tmp_path / "t.jsonl", r'{"text": "\ud83d"}')
