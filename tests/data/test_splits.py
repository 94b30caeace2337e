import pytest

from seqexp import SeqexpError
from seqexp.data.readers.table.reader import Table
from seqexp.data.readers.text import Text
from seqexp.data.record import Record
from seqexp.data.splits import Holdout


def test_a_corpus_on_one_line_gives_up_its_end():
    words = [f"w{number:04d}" for number in range(3000)]
    parts = {
        r.split: r.data.split() for r in Holdout([Record("", " ".join(words))], Text(holdout=0.05))
    }
    assert parts["train"] + parts["valid"] + parts["test"] == words
    assert [len(parts[split]) for split in ("valid", "test")] == pytest.approx([150, 150], abs=1)


def test_one_short_line_is_too_few():
    with pytest.raises(SeqexpError, match=r"too few .* for those splits\.$"):
        Holdout([Record("", "a b c")], Text())


def test_a_table_of_one_sequence_is_told_of_cut_offs(tmp_path):
    (tmp_path / "t.csv").write_text("id,time,x\na,1,2\na,2,3\n")
    with pytest.raises(SeqexpError, match=r"too few .*dataset\.cutoffs"):
        Holdout(list(Table().read(tmp_path)), Table())
