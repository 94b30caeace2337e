import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.speech import Speech
from seqexp.data.readers.table.reader import Table
from seqexp.data.readers.text import Text
from seqexp.data.record import Record


def test_holdout_takes_whole_groups_whatever_the_order():
    def splits_of(records):
        return {r.id: (r.group, r.split) for r in Speech(holdout=0.2).divide(records).records}

    records = [Record(str(i), None, group=f"s{i % 10}") for i in range(100)]
    splits = splits_of(records)
    assert splits == splits_of(records[::-1])
    counted = sorted(split for _, split in set(splits.values()))
    assert counted == ["test"] * 2 + ["train"] * 6 + ["valid"] * 2


def test_holdout_falls_back_to_sequences_and_says_so():
    records = [Record(str(i), None, group="only") for i in range(10)]
    assert "1 of 10 training sequences" in Speech().divide(records).description["test"]
    with pytest.raises(SeqexpError, match="too few"):
        Speech().divide(records[:2])


def test_a_corpus_on_one_line_gives_up_its_end(tmp_path):
    (tmp_path / "t.txt").write_text("a b c d e f g h " * 3000)
    data = prepare(Text(root=str(tmp_path / "t.txt"), holdout=0.05))
    parts = {s: data.codec.decode(c.tokens["targets"][:-1]).split() for s, c in data.splits.items()}
    assert parts["train"] + parts["valid"] + parts["test"] == list("abcdefgh") * 3000
    assert [len(parts[split]) for split in ("valid", "test")] == pytest.approx([1200] * 2, abs=1)


def test_one_short_line_is_too_few():
    with pytest.raises(SeqexpError, match=r"too few .* for those splits\.$"):
        Text().divide([Record("", "a b c")])


def test_a_table_of_one_sequence_is_told_of_cut_offs(tmp_path):
    (tmp_path / "t.csv").write_text("id,time,x\na,1,2\na,2,3\n")
    with pytest.raises(SeqexpError, match=r"too few .*dataset\.cutoffs"):
        prepare(Table(root=str(tmp_path)))
