"""Documents of many lines, shards, token files, splits by position, and pieces."""

import bz2
import gzip
import json
import lzma
import pickle

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp import SeqexpError
from seqexp.data.cache import prepare, prepare_again
from seqexp.data.readers.text import batches, splits
from seqexp.data.readers.text.reader import Text
from seqexp.data.sources import Sources
from seqexp.training.run import run
from tests import harness

TEXTS = {
    "train": ["One.\n\n Two ", "é\r\n", "{three}", "four\n"],
    "valid": ["a\nb"],
    "test": [" c\n"],
}


def zstandard(content):
    return pytest.importorskip("pyarrow").compress(content, "zstd", asbytes=True)


PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstandard}


def save(path, texts, column="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pytest.importorskip("pyarrow")
        pd.DataFrame({"url": "x", column: texts}).to_parquet(path, row_group_size=1)
    else:
        lines = "".join(json.dumps({"url": "x", column: text}) + "\n" for text in texts)
        path.write_bytes(PACKERS.get(path.suffix, bytes)(lines.encode()))
    return path


def load(root, **settings):
    return prepare(Text(root=str(root), **{"unit": "byte"} | settings))


def texts_of(data):
    def texts(corpus):
        each = corpus.by_sequence(corpus.tokens["targets"])
        return [data.codec.decode(each[n]).removesuffix("<eos>") for n in range(len(corpus))]

    return {split: texts(corpus) for split, corpus in data.splits.items()}


@pytest.mark.parametrize(
    "name",
    [
        *(f"{{split}}_{{n}}.jsonl{suffix}" for suffix in ("", *PACKERS)),
        "data/{split}-0000{n}-of-00002.parquet",
        "c4-{split}.0000{n}-of-00002.json.gz",
        "{split}/{n}.jsonl",
    ],
)
def test_rows_in_shards(tmp_path, name):
    (tmp_path / "README.txt").write_text("Not data.")
    for split, texts in TEXTS.items():
        for start in range(0, len(texts), 2):
            save(tmp_path / name.format(split=split, n=start // 2), texts[start : start + 2])
    data = load(tmp_path)
    assert texts_of(data) == TEXTS
    assert data.splits["valid"].tokens["targets"].tolist() == [98, 11, 99, 0]


def test_a_missing_shard_and_files_of_another_format_are_named(tmp_path, caplog):
    save(tmp_path / "train-00000-of-00002.jsonl", TEXTS["train"])
    (tmp_path / "train.bin").write_bytes(b"ab")
    load(tmp_path)
    assert f"Only 1 of the 2 shards like {tmp_path}/train-" in caplog.text
    assert "these are not read: train.bin" in caplog.text


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_that_is_cut_off_or_is_none(tmp_path, suffix):
    path = save(tmp_path / f"a.jsonl{suffix}", TEXTS["train"])
    for content in (path.read_bytes()[:-9], b"plain text, and no more than that"):
        path.write_bytes(content)
        with pytest.raises(SeqexpError, match=rf"Cannot read the \w+ file .*a\.jsonl\{suffix}"):
            load(path)


def test_a_file_each(tmp_path):
    for split, texts in TEXTS.items():
        (tmp_path / split).mkdir()
        for number, text in enumerate(texts):
            (tmp_path / split / f"{number} a test of time.txt").write_bytes(text.encode())
    assert texts_of(load(tmp_path, document="file")) == TEXTS
    (tmp_path / "train" / "4.txt").write_text("a title names no split")
    found = texts_of(load(tmp_path / "train", document="file"))
    assert [len(texts) for texts in found.values()] == [3, 1, 1]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_text_column(tmp_path, name):
    path = save(tmp_path / name, [*TEXTS["train"], None, ""], column="content")
    with pytest.raises(SeqexpError, match=r"no column named text.*'content'.*text_column"):
        load(path)
    assert load(path, text_column="content").notes == {"files": {"rows without text skipped": 2}}
    with pytest.raises(SeqexpError, match="row 2: text is a list"):
        load(save(path, [None, ["a"]]))


def test_a_split_column_is_followed(tmp_path):
    rows = [{"text": text, "split": split} for split, texts in TEXTS.items() for text in texts]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert texts_of(load(tmp_path)) == TEXTS


def test_json_lines_is_prose_only_on_request(tmp_path):
    path = save(tmp_path / "a.txt", TEXTS["train"])
    with pytest.raises(SeqexpError, match=r"a\.txt holds JSON Lines"):
        load(path)
    assert "holds JSON Lines" in str(next(Text().read_inputs(path)).data)
    assert {t for own in texts_of(load(path, format="jsonl")).values() for t in own} == {
        *TEXTS["train"]
    }
    assert texts_of(load(path, format="text"))["test"][0].startswith('{"url"')


def token_files(folder, dtype="<u2"):
    ids = np.random.default_rng(0).integers(0, 5, 330).astype(dtype)
    ids[:300].tofile(folder / "train.bin")
    ids[300:].tofile(folder / "val.bin")
    return ids.tolist()


def test_token_files_keep_their_ids_and_give_their_end_to_test(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "SIZE", 64)
    ids = token_files(tmp_path)
    parts = {"train": ids[:270], "valid": ids[300:], "test": ids[270:300]}
    data = load(tmp_path, unit="word", min_count=1000)
    assert texts_of(data) == {split: [" ".join(map(str, own))] for split, own in parts.items()}
    train = data.splits["train"].tokens
    assert train["inputs"].tolist() == [0, *train["targets"][:-1]]
    assert "bytes" not in train


def test_nanogpts_characters_are_read_from_its_meta_file(tmp_path):
    ids, letters = token_files(tmp_path), "\n abé"
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps({"itos": dict(enumerate(letters))}))
    (tmp_path / "input.txt").write_text("It leaves the text beside them.")
    settings = [f"dataset.root={tmp_path}", "dataset.format=tokens", "dataset.context=32"]
    result = run(harness.experiment("ptb", *settings, "trainer.epochs=1"), tmp_path / "run")
    size = len("".join(letters[index] for index in ids[270:300]).encode())
    assert result["test"]["bits_per_byte"] == pytest.approx(
        result["test"]["loss"] * 30 / size / np.log(2)
    )
    model = seqexp.load(tmp_path / "run")
    assert model.sample("a é", max_length=3)[0]["sample"].startswith("a é")
    assert [line["tokens"] for line in model.predict(["a é", tmp_path / "val.bin"])] == [3, 30]


def test_a_header_gives_the_type_and_shows_a_cut(tmp_path):
    header = np.zeros(256, "<i4")
    header[:3] = 20240801, 7, 50
    content = header.tobytes() + np.arange(50, dtype="<u4")[::-1].tobytes()
    (tmp_path / "a.bin").write_bytes(content)
    assert texts_of(load(tmp_path, unit="word"))["test"] == ["4 3 2 1 0"]
    (tmp_path / "a.bin").write_bytes(content[:-4])
    with pytest.raises(SeqexpError, match="cut off"):
        load(tmp_path, unit="word")


def test_token_files_that_do_not_fit_the_settings(tmp_path):
    token_files(tmp_path, "<u4")
    with pytest.raises(SeqexpError, match=r"token_dtype=uint32"):
        load(tmp_path, unit="word")
    with pytest.raises(SeqexpError, match=r"leave out dataset\.unit=byte"):
        load(tmp_path, token_dtype="uint32")
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps({"itos": {0: "a"}}))
    with pytest.raises(SeqexpError, match=r"train\.bin has the id 4"):
        load(tmp_path, unit="word", token_dtype="uint32")


@pytest.mark.parametrize(
    ("dtype", "vocabulary"),
    [("uint8", 65), ("uint16", 65), ("uint16", 50_257), ("uint32", 128_256), ("uint64", 128_256)],
)
@pytest.mark.parametrize("skew", [1, 6])
def test_ids_of_another_width_are_not_read_as_uint16(tmp_path, dtype, vocabulary, skew):
    ids = (np.random.default_rng(0).random(3000) ** skew * vocabulary).astype(dtype)
    ids.tofile(tmp_path / "train.bin")
    settings = {}
    if dtype != "uint16":
        with pytest.raises(SeqexpError, match=rf"dataset\.token_dtype={dtype}"):
            load(tmp_path, unit="word")
        settings = {"token_dtype": dtype}
    assert sum(c.size for c in load(tmp_path, unit="word", **settings).splits.values()) == 3000


def test_a_named_width_is_believed(tmp_path):
    ids = np.random.default_rng(0).integers(0, [60_000, 4], (500, 2))
    ids.astype("<u2").tofile(tmp_path / "train.bin")
    assert load(tmp_path, unit="word", token_dtype="uint16").splits["train"].size == 800


@pytest.mark.parametrize("other", ["train.bin", "corpus.jsonl"])
def test_a_text_beside_likelier_data_is_a_question_that_a_trained_run_has_answered(tmp_path, other):
    (tmp_path / "input.txt").write_text("a b\n" * 60)
    before = load(tmp_path)
    token_files(tmp_path) if other == "train.bin" else save(tmp_path / other, ["a b c"] * 60)
    reader = Text(root=str(tmp_path), unit="byte", min_count=3)
    with pytest.raises(SeqexpError, match=rf"{other} or input\.txt.*dataset\.format=text"):
        prepare(reader)
    assert prepare_again(reader, Sources.of(reader), before.codec).fingerprint == before.fingerprint


STORY = "".join(f"Line {number}, é.\n" for number in range(41))


@pytest.fixture
def story(tmp_path):
    (tmp_path / "story.txt").write_bytes(STORY.encode())
    return tmp_path / "story.txt"


@pytest.mark.parametrize("size", [7, 10_000])
def test_one_document_is_split_at_exact_positions(story, monkeypatch, size):
    monkeypatch.setattr(batches, "SIZE", size)
    monkeypatch.setenv("SEQEXP_CACHE", str(story.parent / "cache"))
    a, b = int(0.88 * len(STORY)), int(0.9 * len(STORY))
    data = load(story, document="file", split_at=[0.88, 0.9])
    assert texts_of(data) == {"train": [STORY[:a]], "valid": [STORY[a:b]], "test": [STORY[b:]]}
    assert texts_of(load(story, document="file"))["test"] == [STORY[b:]]


@pytest.mark.parametrize("document", ["line", "file"])
def test_a_position_divides_no_word(story, monkeypatch, document):
    monkeypatch.setattr(splits, "SINGLES", 0)
    found = texts_of(load(story, unit="word", document=document, split_at=[0.503, 0.753]))
    words = [word for texts in found.values() for text in texts for word in text.split()]
    assert len([word for word in words if word != "<eos>"]) == len(STORY.split())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split_at": [0.9, 0.8]}, "must rise"),
        ({"split_at": [0.9]}, "lack: valid and test"),
        ({"split_at": [0.9, 0.9001]}, "leaves nothing"),
        ({"split_at": [0.001, 0.5]}, "leaves nothing"),
        ({"split_at": [0.0021, 0.0042], "unit": "word"}, "No word begins in the valid"),
        ({"holdout": 0.5}, "leaves a split empty"),
    ],
)
def test_positions_that_cannot_be_right(story, settings, message):
    with pytest.raises(SeqexpError, match=message):
        load(story, document="file", **settings)


def test_pieces_lose_no_token_and_share_the_cache(tmp_path):
    save(tmp_path / "train.jsonl", ["abcdefg", "hi", "jklmn"])
    for name, texts in [("valid", ["abcde"]), ("test-a", ["abcdef", "g"]), ("test-b", ["hijkl"])]:
        save(tmp_path / f"{name}.jsonl", texts)
    whole, cut = load(tmp_path), load(tmp_path, context=3, test_context=4)
    assert cut.path == whole.path
    assert texts_of(cut)["train"] == ["abc", "def", "g", "hi", "jkl", "mn"]
    train = cut.splits["train"]
    assert chr(train.by_sequence(train.tokens["inputs"])[1][0] - 1) == "c"
    assert train.all_texts("id")[2:4] == ["train.jsonl:1@6", "train.jsonl:2"]
    assert list(cut.notes["train"].values()) == [2, 5]
    assert cut.splits["valid"].lengths.tolist() == [6]
    sets = {name: own.lengths.tolist() for name, own in cut.test_sets.items()}
    assert sets == {"test-a": [4, 3, 2], "test-b": [4, 2]}
    second = cut.test_sets["test-b"]
    assert second.all_texts("id") == ["test-b.jsonl:1@0", "test-b.jsonl:1@4"]
    assert second.joined(1) is second


def test_a_run_is_scored_on_the_same_pieces_under_any_strategy_and_on_others(story, cli):
    settings = [f"dataset.root={story}", "dataset.unit=byte", "dataset.document=file"]
    settings += ["dataset.valid_context=8", "dataset.test_context=8", "batching=stateful"]
    result = run(harness.experiment("ptb", *settings, "trainer.epochs=1"), story.parent / "run")
    padded = json.loads(cli("evaluate", "run", "batching=padded").out)
    assert padded == pytest.approx(result["test"], rel=1e-5)
    longer = cli("evaluate", "run", "dataset.test_context=30")
    assert "at most 30 tokens" in longer.err
    assert json.loads(longer.out)["targets"] == padded["targets"]
    assert json.loads(longer.out)["loss"] != pytest.approx(padded["loss"], rel=1e-5)


def test_shakespeares_test_text_is_nanogpts(real_data):
    path = real_data / "shakespeare" / "input.txt"
    data = load(path, document="file", split_at=[0.88, 0.9])
    assert texts_of(data)["test"] == [path.read_text()[1_003_854:]]


def test_a_tokenizers_file_beside_the_text_raises_no_question(tmp_path):
    (tmp_path / "input.txt").write_text("a b\n" * 60)
    (tmp_path / "tokenizer.json").write_text(json.dumps({"vocab": list(range(999))}))
    assert sum(map(len, load(tmp_path).splits.values())) == 60
