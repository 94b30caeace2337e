"""Promise 6: labels that are independent of the input score at chance.

Each dataset gets random sequences with coin flips as labels, in files without splits. A model can
beat chance on those only by recalling a training sequence, or its entity. A table that recalls all
it has seen is the best such model, and it needs no training, so these tests have no noise.
"""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
import soundfile

from seqexp.data.cache import prepare
from seqexp.data.copies import Copies
from seqexp.training.run import run
from tests import harness
from tests.samples.handwriting import write_form

WORDS = [f"w{a}{b}" for a in "abcd" for b in "abcd"]


class Item(NamedTuple):
    """`copy` counts the earlier items with these symbols."""

    symbols: list[int]
    label: int
    entity: str | None
    copy: int

    @property
    def words(self):
        """Copies differ in letter case."""
        return [[str.lower, str.upper, str.title][self.copy](WORDS[s]) for s in self.symbols]

    @property
    def rows(self):
        return np.eye(len(WORDS))[self.symbols]


def repeated(count=30):
    """Three copies of each sequence, in any order."""
    random = np.random.default_rng(0)
    drawn = [(random.integers(16, size=6).tolist(), random.integers(2)) for _ in range(count)]
    items = [Item(symbols, label, None, copy) for symbols, label in drawn for copy in range(3)]
    return [items[index] for index in random.permutation(len(items))]


def of_entities():
    """Each entity has a label, and a length that gives it away. Each two share a sequence."""
    random = np.random.default_rng(0)
    items = []
    for pair in range(15):
        label = random.integers(2)
        shared = random.integers(16, size=40 + pair).tolist()
        for copy in range(2):
            number = 2 * pair + copy
            own = random.integers(16, size=(3, 6 + number)).tolist()
            items += [Item(symbols, label, f"e{number}", 0) for symbols in own]
            items.append(Item(shared, label, f"e{number}", copy))
    return items


def save(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return [f"dataset.root={path}"]


def save_table(path, header, rows, entity):
    """Each row ends in its entity, whose column is left out if there are none."""
    rows = [[*header, entity], *rows]
    width = None if rows[1][-1] else -1
    return save(path, (",".join(map(str, row[:width])) for row in rows))


def arrays(folder, items):
    symbols, labels, entities, _ = zip(*items, strict=True)
    groups = {"groups": entities} if entities[0] else {}
    values = np.concatenate([item.rows for item in items])
    lengths = list(map(len, symbols))
    np.savez(folder / "a.npz", values=values, lengths=lengths, labels=labels, **groups)
    return [f"dataset.root={folder / 'a.npz'}"]


def table(folder, items):
    rows = [
        [f"s{number}", time, WORDS[symbol], item.label, item.entity]
        for number, item in enumerate(items)
        for time, symbol in enumerate(item.symbols)
    ]
    return save_table(folder / "a.csv", ["id", "time", "x", "label"], rows, "patient_id")


def events(folder, items):
    """Copies begin at different times."""
    rows = [
        [f"s{number}", 100 * item.copy + time, WORDS[symbol], item.entity]
        for number, item in enumerate(items)
        for time, symbol in zip(np.cumsum(item.symbols), item.symbols, strict=True)
    ]
    return save_table(folder / "a.csv", ["id", "time", "mark"], rows, "account")


def documents(folder, items):
    rows = [[" ".join(item.words), "ab"[item.label], item.entity] for item in items]
    named = ["dataset.columns.source=author"] if items[0].entity else []
    return [*save_table(folder / "a.csv", ["text", "label"], rows, "author"), *named]


def pairs(folder, items):
    settings = ["task=classification", "dataset.lowercase=true", "dataset.unit=word"]
    return [*documents(folder, items), *settings]


def tagged(folder, items):
    lines = []
    for before, item in zip([None, *items], items, strict=False):
        if item.entity and (before is None or before.entity != item.entity):
            lines.append("-DOCSTART- O\n")
        lines += [*(f"{word} {'AB'[item.label]}" for word in item.words), ""]
    return [*save(folder / "a.txt", lines), "dataset.columns.tag=2"]


def text(folder, items):
    """Copies differ in their spaces."""
    lines = ((" " * (1 + item.copy)).join(item.words).lower() for item in items)
    return [*save(folder / "a.txt", lines), "dataset.unit=word"]


def synthetic(folder, items):
    lines = (" ".join(f"{symbol:04b}" for symbol in item.symbols) for item in items)
    return save(folder / "a.txt", (" ".join(line.replace(" ", "")) for line in lines))


def speech(folder, items):
    rows = []
    for number, item in enumerate(items):
        pitches = np.repeat(300 + 200 * np.array(item.symbols), 160)
        samples = (9000 * np.sin(2 * np.pi * pitches.cumsum() / 8000)).astype(np.int16)
        soundfile.write(folder / f"{number}.{['wav', 'flac', 'wav'][item.copy]}", samples, 8000)
        rows.append([next(folder.glob(f"{number}.*")).name, "ab"[item.label], item.entity])
    return save_table(folder / "a.csv", ["path", "text"], rows, "speaker")


def tidigits(folder, items):
    features = {f"s{number}": item.rows.T for number, item in enumerate(items)}
    labels = {f"s{number}": [int(item.label)] for number, item in enumerate(items)}
    (folder / "mfcc_train.pkl").write_bytes(pickle.dumps(features, 2))
    (folder / "labels_train.pkl").write_bytes(pickle.dumps(labels, 2))
    return [f"dataset.root={folder}"]


def handwriting(folder, items):
    """Copies lie at different places on their pages."""
    for number, item in enumerate(items):
        stroke = [(100 * item.copy + time, symbol) for time, symbol in enumerate(item.symbols)]
        write_form(folder, f"a01-{number:03d}", [([stroke], "ab"[item.label])], item.entity)
    return [f"dataset.root={folder}"]


def hawkes(folder, items):
    """It reads no files, so only its own draws could repeat."""
    return ["dataset.end=100"]


def ptb(folder, items):
    return text(folder, items)


HAVE_ENTITIES = ["arrays", "documents", "events", "handwriting", "speech", "table", "tagged"]
SPLITS = {"holdout": ["dataset.holdout=0.2"], "fold": ["dataset.folds=4", "dataset.fold=2"]}


def experiment(dataset, items, folder, *overrides):
    (folder / "data").mkdir()
    return harness.experiment(dataset, *globals()[dataset](folder / "data", items), *overrides)


def inputs(corpus):
    """Each sequence's input values, without the spellings, which keep their letter case."""
    names = {"inputs", "frames", "values", "categories", "words", "previous", "points"}
    for index in range(len(corpus)):
        columns = corpus.between(index, index + 1).columns()
        paths = [p for p in columns if p.startswith("tokens/") and p.split("/")[1] in names]
        assert paths
        yield b"".join(columns[path].tobytes() for path in paths)


def recalled(data, key):
    """The share of the held-out sequences whose label a table of the training split would know."""
    seen = set(key(data.splits["train"]))
    return np.mean(
        [each in seen for split in ("valid", "test") for each in key(data.splits[split])]
    )


def words_in(corpus):
    """Each sequence's length, which for a document is its number of words."""
    words = corpus.tokens.get("words")
    return corpus.lengths if words is None else np.diff(words.offsets[corpus.offsets])


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("dataset", harness.options("dataset"))
def test_no_copy_of_a_held_out_sequence_is_trained_on(dataset, split, tmp_path):
    data = prepare(experiment(dataset, repeated(), tmp_path, *SPLITS[split]).reader)
    assert recalled(data, inputs) == 0
    assert dataset == "hawkes" or sum(map(len, data.splits.values())) == 90


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("dataset", HAVE_ENTITIES)
def test_no_entity_of_a_held_out_sequence_is_trained_on(dataset, split, tmp_path):
    data = prepare(experiment(dataset, of_entities(), tmp_path, *SPLITS[split]).reader)
    assert recalled(data, words_in) == 0
    assert sum(map(len, data.splits.values())) == 120


def trained(dataset, folder, *overrides):
    model = ["model.hidden_size=48", "model.num_layers=1", "model.dropout=0", "optim.lr=0.02"]
    budget = ["batching.batch_size=64", "trainer.epochs=40", "trainer.patience=null"]
    # The best validation accuracy picks the checkpoint that recalls the most.
    settings = [*model, *budget, "trainer.monitor=accuracy", "dataset.holdout=0.25", *overrides]
    return run(experiment(dataset, repeated(120), folder, *settings), folder / "run")


TRAINED = ["arrays", *(pytest.param(name, marks=pytest.mark.slow) for name in ("pairs", "table"))]


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("dataset", TRAINED)
def test_a_trained_model_scores_at_chance(dataset, tmp_path):
    assert trained(dataset, tmp_path)["test"]["accuracy"] < 0.72


@pytest.mark.usefixtures("without_pictures")
def test_a_refitted_model_scores_at_chance(tmp_path):
    """It recalls the validation split, so that figure must be from before the refit."""
    result = trained("arrays", tmp_path, "trainer.refit=true", "trainer.validate_every=1000")
    assert result["refit"]["epochs"] == 40
    assert max(result[split]["accuracy"] for split in ("valid", "test")) < 0.72


@pytest.mark.usefixtures("without_pictures")
def test_a_split_that_ignores_copies_is_caught(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Copies, "originals", lambda copies, of_short: np.arange(len(copies)))
    monkeypatch.setattr("seqexp.training.preflight.refuse_mostly_repeats", lambda *_: None)
    assert trained("arrays", tmp_path)["test"]["accuracy"] > 0.72
    (tmp_path / "other").mkdir()
    assert recalled(prepare(experiment("speech", repeated(), tmp_path / "other").reader), inputs)
