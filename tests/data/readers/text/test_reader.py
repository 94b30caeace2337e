import pytest

import seqexp
from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.text.reader import Text
from seqexp.training.run import run
from tests import harness

TRAIN = "b a + a\ncafé <unk> a b\n"


def load(folder, train=TRAIN, names="{}.txt", **settings):
    folder.mkdir(exist_ok=True)
    for split, text in [("train", train), ("valid", "a new\n"), ("test", "b\n")]:
        (folder / names.format(split)).write_bytes(text if type(text) is bytes else text.encode())
    return prepare(Text(root=str(folder), min_count=1, **settings))


@pytest.mark.parametrize("names", ["{}.txt", "ptb.{}.txt", "wiki.{}.tokens", "{}.TXT"])
def test_vocabulary_and_targets(tmp_path, names):
    (tmp_path / ".DS_Store").write_bytes(b"\0\1")
    (tmp_path / "README.txt").write_text("not data")
    data = load(tmp_path, names=names)
    assert data.codec.symbols == ["\n", "<unk>", "a", "b", "+", "café"]
    train = data.splits["train"]
    assert train.tokens["inputs"].tolist() == [0, 3, 2, 4, 2, 0, 5, 1, 2, 3]
    assert train.tokens["targets"].tolist() == [3, 2, 4, 2, 0, 5, 1, 2, 3, 0]
    assert data.splits["valid"].tokens["targets"].tolist() == [2, 1, 0]
    assert data.notes == {"valid": {"tokens outside the vocabulary": 1}}


@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TRAIN,
        TRAIN.replace("\n", "\r\n"),
        TRAIN.replace("\n", "\r"),
        TRAIN.rstrip(),
        TRAIN + "\n \n",
        TRAIN.replace(" ", " \t").replace("\n", " \n"),
        TRAIN.replace("é", "e\u0301"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, saved, unit):
    clean = load(tmp_path / "clean", unit=unit)
    assert load(tmp_path / "saved", saved, unit=unit).fingerprint == clean.fingerprint


def test_blank_lines_are_counted_and_can_be_skipped(tmp_path):
    kept = load(tmp_path, "a\n \nb\n")
    assert kept.splits["train"].lengths.tolist() == [2, 1, 2]
    assert kept.notes["files"] == {"blank lines kept": 1}
    assert load(tmp_path, "a\n \nb\n", skip_blank_lines=True).splits["train"].size == 4


def test_wikitext_keeps_its_last_blank_line(tmp_path):
    assert load(tmp_path, " \n a b \n \n", "wiki.{}.tokens").splits["train"].size == 5


def test_another_encoding_is_named_not_guessed(tmp_path):
    with pytest.raises(SeqexpError, match=r"train\.txt is not utf-8.*dataset\.encoding"):
        load(tmp_path, TRAIN.encode("cp1252"))
    assert "café" in load(tmp_path, TRAIN.encode("cp1252"), encoding="cp1252").codec.symbols


def test_a_file_that_is_not_read_is_named(tmp_path, caplog):
    for name in ("extra.txt", "README.txt"):
        (tmp_path / name).write_text("more")
    load(tmp_path)
    assert caplog.text.count("these are not read: extra.txt.") == 1


def test_an_empty_file_is_named(tmp_path):
    with pytest.raises(SeqexpError, match=r"train\.txt has no text"):
        load(tmp_path, "\n")


def test_joining_keeps_every_token_and_continues_each_lane(tmp_path):
    train = load(tmp_path).splits["train"]
    joined = train.joined(3)
    assert joined.lengths.tolist() == [3, 3, 4]
    assert (joined.tokens["inputs"][1:] == joined.tokens["targets"][:-1]).all()


def test_the_penn_treebank_has_its_published_counts(real_data):
    data = prepare(Text(root=str(real_data / "ptb"), min_count=1))
    assert [corpus.size for corpus in data.splits.values()] == [929_589, 73_760, 82_430]
    assert len(data.codec.symbols) == 10_000


def test_text_without_spaces_is_not_taken_for_unknown_words(tmp_path):
    lines = ["".join("日月火水木"[int(digit) % 5] for digit in f"{7**n}") for n in range(20, 80)]
    (tmp_path / "a.txt").write_text("\n".join(lines), encoding="utf-8")
    with pytest.raises(SeqexpError, match=r"100% of the train text.*dataset\.unit=char"):
        prepare(Text(root=str(tmp_path)))
    assert len(prepare(Text(root=str(tmp_path), unit="char")).codec.symbols) == 7


def test_one_test_set_of_unknown_words_is_refused_among_others(tmp_path):
    (tmp_path / "test-greek.txt").write_text("νερό μύλο a\n", encoding="utf-8")
    (tmp_path / "test-long.txt").write_text("a b\n" * 20)
    with pytest.raises(SeqexpError, match="67% of the test/test-greek text"):
        load(tmp_path)


def test_a_run_gives_no_figure_for_text_outside_its_vocabulary(tmp_path, cli):
    load(tmp_path / "data")
    (tmp_path / "el.txt").write_text("νερό μύλο\n" * 60, encoding="utf-8")
    run(harness.experiment("ptb", f"dataset.root={tmp_path / 'data'}"), tmp_path / "run")
    tuning = harness.arguments("ptb", "dataset.root=el.txt", "init_from=run", "hydra.run.dir=tuned")
    for arguments in (["evaluate", "run", "dataset.root=el.txt"], tuning):
        code, _, err = cli(*arguments)
        assert code == 1
        assert "outside the vocabulary and would be read as <unk>" in err
    known, unknown = seqexp.load("run").predict(["a νερό b", "a νερό μύλο"])
    assert known["perplexity"] > 1
    assert (unknown["perplexity"], unknown["unknown_tokens"]) == (None, 2)
