"""Bytes, subwords and given tokenizers, and the short cuts that large corpora take."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

import seqexp
from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.text import batches, splits, units
from seqexp.data.readers.text.reader import Text
from seqexp.data.readers.text.tokenizer import load_tokenizer, train_bpe
from seqexp.data.readers.text.word_table import WordTable
from seqexp.data.record_batch import batches_of
from seqexp.training.run import run
from tests import harness

AWKWARD = "The  cat\tsat.\r\n \n\ncafé cafe\u0301 語 🐈 <unk>\rthe cat sat \n\n"


def folder(path, train=AWKWARD * 3, test="Ünseen  ☃\n"):
    path.mkdir(exist_ok=True)
    for split, text in [("train", train), ("valid", "the cat\n"), ("test", test)]:
        (path / f"{split}.txt").write_bytes(text.encode())
    return str(path)


def like_llama(path, normaliser=None):
    """It marks spaces, adds one in front, falls back on bytes, and would pad and truncate."""
    tokens = ["<s>", *(f"<0x{b:02X}>" for b in range(256)), "▁", "c", "a", "t", "▁c", "at"]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, [("▁", "c"), ("a", "t")], byte_fallback=True))
    marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence([normaliser, *marks] if normaliser else marks)
    back = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*back, decoders.Strip(" ", 1, 0)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=50)
    tokenizer.save(str(path))
    return str(path)


def lossless_settings(unit, tmp_path):
    return {"tokenizer": like_llama(tmp_path / "t.json")} if unit == "given" else {"unit": unit}


@pytest.mark.parametrize("document", ["line", "file"])
@pytest.mark.parametrize("unit", ["byte", "bpe", "given"])
def test_a_lossless_unit_gives_back_every_byte_and_counts_them(tmp_path, unit, document):
    root = folder(tmp_path / "data")
    data = prepare(Text(root=root, document=document, **lossless_settings(unit, tmp_path)))
    for split, corpus in data.splits.items():
        written = (tmp_path / "data" / f"{split}.txt").read_bytes()
        text = data.codec.decode(corpus.tokens["targets"])
        assert text.replace("<eos>", "\n").encode() == written
        assert corpus.tokens["bytes"].sum() == len(written)
        assert corpus.tokens["inputs"].tolist() == [0, *corpus.tokens["targets"][:-1]]


def test_bpe_learns_from_training_alone_and_in_any_order(tmp_path):
    root = folder(tmp_path, test="zqzq zqzq zqzq\n" * 50)
    codec = prepare(Text(root=root, unit="bpe")).codec
    assert "Ġcat" in codec.symbols
    assert "zq" not in codec.symbols
    assert len(prepare(Text(root=root, unit="bpe", bpe_size=260)).codec.symbols) == 260
    texts = [f"{a}{b} {b}{a}" for a in "abcdef" for b in "uvwxyz"]
    one, other = (train_bpe(order, 280) for order in (texts, texts[::-1]))
    assert one == other


def test_a_tokenizer_is_read_again_when_its_file_changes(tmp_path):
    root, path = folder(tmp_path / "data"), tmp_path / "tokenizer.json"
    assert prepare(Text(root=root, tokenizer=like_llama(path))).codec.lossless
    like_llama(path, normalizers.Lowercase())
    lossy = prepare(Text(root=root, tokenizer=str(path)))
    assert "bytes" not in lossy.splits["test"].tokens
    assert "no bits per byte" in lossy.codec.explain()[0]
    assert load_tokenizer(str(tmp_path)) == lossy.codec.definition


def test_a_tokenizers_unknown_tokens_are_counted(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "the": 1}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "t.json"))
    root = folder(tmp_path / "data", train="the the cat\n", test="the\n")
    data = prepare(Text(root=root, tokenizer=str(tmp_path / "t.json")))
    assert data.notes["valid"] == {"tokens outside the vocabulary": 1}


def trained(tmp_path, *settings):
    quick = ["trainer.epochs=1", "model.num_layers=1"]
    root = f"dataset.root={tmp_path / 'data'}"
    return run(harness.experiment("ptb", root, *settings, *quick), tmp_path / "run")


def test_a_split_with_a_text_that_the_tokenizer_changes_has_no_bits_per_byte(tmp_path):
    folder(tmp_path / "data", train="the cat\n" * 4, test="cat\ncafe\u0301\n")
    tokenizer = like_llama(tmp_path / "t.json", normalizers.NFC())
    result = trained(tmp_path, f"dataset.tokenizer={tokenizer}")
    assert "bits_per_byte" in result["valid"]
    assert "bits_per_byte" not in result["test"]
    assert list(result["notes"]["test"].values()) == [1]


@pytest.mark.parametrize("unit", ["char", "byte", "bpe", "given"])
def test_a_run_scores_predicts_and_samples_without_its_tokenizers_file(
    tmp_path, unit, cli, monkeypatch
):
    folder(tmp_path / "data", test="cat  é\n")
    settings = lossless_settings(unit, tmp_path)
    result = trained(tmp_path, *(f"dataset.{key}={value}" for key, value in settings.items()))
    (tmp_path / "t.json").unlink(missing_ok=True)
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "empty cache"))

    model, test = seqexp.load(tmp_path / "run"), result["test"]
    line, from_file = model.predict(["cat  é", tmp_path / "data" / "test.txt"])
    assert line["log_probability"] == pytest.approx(-test["loss"] * test["targets"], rel=1e-5)
    assert from_file["log_probability"] == pytest.approx(line["log_probability"])
    assert model.sample("é cat", max_length=5)[0]["sample"].startswith("é cat")
    assert json.loads(cli("evaluate", tmp_path / "run").out) == pytest.approx(test)
    bits = -line["log_probability"] / math.log(2) / len("cat  é\n".encode())
    for figures in (test, line):
        assert figures.get("bits_per_byte") == (None if unit == "char" else pytest.approx(bits))
    assert ("bits_per_byte" in result["baseline"]) == (unit != "char")


def test_fine_tuning_refuses_to_read_text_in_another_way(tmp_path):
    root = folder(tmp_path)
    base = prepare(Text(root=root, unit="bpe")).codec
    assert prepare(Text(root=root, unit="bpe", bpe_size=257), base=base).codec == base
    with pytest.raises(SeqexpError, match=r"Set dataset\.unit=bpe"):
        prepare(Text(root=root), base=base)


def test_gpt2s_tokenizer_by_name(tmp_path):
    try:
        Tokenizer.from_pretrained("openai-community/gpt2")
    except Exception:
        pytest.skip("Hugging Face cannot be reached")
    root = folder(tmp_path, test="Hello world\n")
    test = prepare(Text(root=root, tokenizer="openai-community/gpt2")).splits["test"]
    assert (test.tokens["targets"] - 1).tolist() == [15496, 995, -1]
    assert test.tokens["bytes"].tolist() == [5, 6, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unit": "byte", "tokenizer": "t.json"}, "takes the place of dataset.unit=byte"),
        ({"unit": "bpe", "max_vocabulary": 300}, "dataset.bpe_size"),
        ({"unit": "bpe", "bpe_size": 100}, "257 or more"),
        ({"tokenizer": "absent.json"}, "Cannot load dataset.tokenizer=absent.json"),
    ],
)
def test_refusals(tmp_path, settings, message):
    with pytest.raises(SeqexpError, match=message):
        prepare(Text(root=folder(tmp_path), **settings))


class OneByOne(Text):
    """Its records come singly and whole."""

    def read(self, root):
        yield from super().read(root)


@pytest.mark.parametrize("document", ["line", "file"])
@pytest.mark.parametrize("unit", ["word", "char", "byte", "bpe"])
def test_the_short_cuts_change_no_array(tmp_path, monkeypatch, unit, document):
    random = np.random.default_rng(0)
    words = ["a", "é", "the", "\n", "\n\n", " ", "\u2003", *(f"w{n}" for n in range(200))]
    probs = 1 / np.arange(1, len(words) + 1)
    text = " ".join(random.choice(words, 1500, p=probs / probs.sum()))
    (tmp_path / "a.txt").write_text(
        "long line " * 2 + text + "\n" + "long line " * 30, encoding="utf-8"
    )
    settings = {"root": str(tmp_path), "unit": unit, "document": document, "min_count": 2}
    plain = prepare(OneByOne(**settings))
    monkeypatch.setattr(batches, "SIZE", 100)
    monkeypatch.setattr(splits, "SINGLES", 70)
    monkeypatch.setattr(units, "_FEW_WORDS", 20)
    fast = prepare(Text(**settings))
    assert len(list(batches_of(Text(**settings).records()))) > 20
    assert (fast.fingerprint, fast.notes) == (plain.fingerprint, plain.notes)
    assert fast.held_out == plain.held_out


def test_the_word_table_splits_as_python_does():
    texts = [f"a{chr(point)}b" for point in range(0x3100)] + ["", " ", "ab a \ud800 abc"]
    table = WordTable()
    ids = np.concatenate([table.add(texts[:5]), table.add(texts[5:])])
    words = [word for text in texts for word in text.split()]
    assert table.words() == list(Counter(words))
    assert np.array(table.words(), object)[ids].tolist() == words
    found, lengths = table.find(["a new", "", "b"])
    assert (found.tolist(), lengths.tolist()) == ([ids[9], -1, ids[10]], [2, 0, 1])


def test_a_text_is_held_only_a_part_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "SIZE", 50)
    (tmp_path / "a.txt").write_text("some words\n" * 100)
    document = Text(root=str(tmp_path), document="file").records()
    line = batches.batched([batches.Part("", "some words " * 100, "train")], divisible=True)
    for records in (document, line):
        sizes = [len(batch.texts[0]) for batch in batches.portions(records)]
        assert max(sizes) < 110
        assert sum(sizes) == 1100


def test_a_length_limit_and_a_users_code_get_a_long_document_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "SIZE", 50)
    settings = {"root": folder(tmp_path, "the cat ok\n" * 100, "ok"), "document": "file"}
    (record,) = (r for r in OneByOne(**settings).records() if r.split == "train")
    assert len(record.data) == 1100
    data = prepare(Text(**settings, max_length=150, truncate=True))
    assert data.splits["train"].lengths.tolist() == [150]


def test_token_files_with_the_tokenizer_that_made_them(tmp_path):
    tokenizer = Tokenizer.from_str(train_bpe(["the é cat " * 9], 300))
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(tmp_path / "t.json"))
    text = "the é cat ☃<|endoftext|>"
    for split in ("train", "val", "test"):
        np.array(tokenizer.encode(text).ids, "<u2").tofile(tmp_path / f"{split}.bin")
    data = prepare(Text(root=str(tmp_path), tokenizer=str(tmp_path / "t.json")))
    test = data.splits["test"].tokens
    assert data.codec.decode(test["targets"]) == text
    assert test["bytes"].sum() == len("the é cat ☃".encode()) + 1
