import re
from collections import Counter

import numpy as np
import pytest

from seqexp import SeqexpError, fit
from seqexp.config.components import build
from seqexp.data.cache import prepare
from seqexp.data.readers.synthetic import Synthetic
from seqexp.data.targets import TokenClass
from tests import harness

KINDS = ["parity", "recall", "copy", "delayed"]


def reader(**keys):
    sizes = {f"{split}_sequences": 200 for split in ("train", "valid", "test")}
    made = build("dataset", Synthetic, sizes | keys)
    made.set_target(TokenClass)
    return made


def by_split(made):
    found = {"train": [], "valid": [], "test": []}
    for record in made.records():
        found[record.split].append(tuple(record.data))
    return found


def cached(**keys):
    """Each sequence's symbols and its answers by place, as a model gets them."""
    data = prepare(reader(**keys))
    symbols, classes = data.codec.declare_input().symbols, data.codec.label_target.classes
    for corpus in data.splits.values():
        fields = (corpus.by_sequence(corpus.tokens[name]) for name in ("inputs", "tag", "tagged"))
        for inputs, tags, tagged in zip(*fields, strict=True):
            answers = {int(place): classes[tags[place]] for place in np.flatnonzero(tagged)}
            yield [symbols[index] for index in inputs], answers


def test_parity_is_asked_at_the_last_bit_alone():
    for bits, answers in cached(kind="parity", train_prefixes=False):
        assert answers == {len(bits) - 1: str(np.bitwise_xor.reduce([int(bit) for bit in bits]))}


def test_prefixes_are_asked_only_in_training():
    for number, (bits, answers) in enumerate(cached(train_lengths=[3, 9])):
        sums = np.bitwise_xor.accumulate([int(bit) for bit in bits])
        places = range(0 if number < 200 else len(bits) - 1, len(bits))
        assert answers == {place: str(sums[place]) for place in places}


def test_recall_asks_each_key_once_in_any_order():
    orders = set()
    for tokens, answers in cached(kind="recall", items=3):
        assert re.fullmatch(r"(kv){3}(\.*k){3}\.*", "".join(token[0] for token in tokens))
        keys, values = tokens[0:6:2], tokens[1:6:2]
        asked = {place: token for place, token in enumerate(tokens) if place > 5 and token != "."}
        assert answers == {place: values[keys.index(key)] for place, key in asked.items()}
        orders.add(tuple(map(keys.index, asked.values())))
    assert sorted(map(sorted, orders)) == [[0, 1, 2]] * 6


def test_copying_asks_the_values_in_order_at_the_end():
    places = set()
    for tokens, answers in cached(kind="copy", items=3, train_lengths=12, test_lengths=12):
        assert re.fullmatch(r"(\.*v){3}\.*\?{3}", "".join(token[0] for token in tokens))
        values = {place: token for place, token in enumerate(tokens) if token[0] == "v"}
        assert answers == dict(enumerate(values.values(), 9))
        places |= values.keys()
    assert places == set(range(9))


def test_delayed_recall_asks_the_first_values_after_noise():
    for tokens, answers in cached(kind="delayed", items=2, train_lengths=[5, 12]):
        assert re.fullmatch(r"vvn+\?\?", "".join(token[0] for token in tokens))
        assert answers == dict(enumerate(tokens[:2], len(tokens) - 2))


@pytest.mark.parametrize(
    ("kind", "counts"), [("recall", [1, 1, 1, 2, 2, 2, 3, 3]), ("copy", [1, 2, 2, 3, 3, 3, 3, 3])]
)
def test_a_short_sequence_has_as_many_items_as_fit(kind, counts):
    sequences = cached(kind=kind, items=3, symbols=3, train_lengths=[3, 10], test_lengths=10)
    assert {(len(tokens), len(answers)) for tokens, answers in sequences} == {*enumerate(counts, 3)}


@pytest.mark.parametrize("kind", KINDS)
def test_answers_are_equally_likely(kind):
    records = reader(kind=kind, symbols=4, train_sequences=2000).records()
    counts = Counter(tag for record in records for tag in record.tags if tag)
    chance = 1 / 2 if kind == "parity" else 1 / 4
    assert all(abs(count / counts.total() - chance) < 0.03 for count in counts.values())


@pytest.mark.parametrize("kind", KINDS)
def test_splits_have_their_own_lengths_and_follow_the_seed(kind):
    keys = {"kind": kind, "train_lengths": [12, 15], "valid_lengths": 20}
    splits = by_split(reader(**keys, test_lengths=[30, 31]))
    assert [set(map(len, own)) for own in splits.values()] == [{12, 13, 14, 15}, {20}, {30, 31}]
    assert by_split(reader(**keys, test_lengths=12))["train"] == splits["train"]
    assert by_split(reader(**keys, seed=1))["train"] != splits["train"]


def test_a_seed_gives_the_same_sequences_in_every_version():
    first = [by_split(reader(kind=kind, items=2, train_lengths=12))["train"][0] for kind in KINDS]
    assert list(map(" ".join, first)) == [
        "0 0 0 0 0 0 0 0 0 1 1 0",
        "k0 v7 k3 v6 . . . k0 . k3 . .",
        ". . v0 . v0 . . . . . ? ?",
        "v0 v0 n3 n7 n6 n1 n1 n0 n5 n9 ? ?",
    ]


def test_splits_share_sequences_only_where_a_length_has_no_others():
    made = reader(train_lengths=10, test_lengths=10)
    train, valid, test = map(set, by_split(made).values())
    assert not (train & valid or train & test or valid & test or made.notes)

    made = reader(train_lengths=[3, 12], test_lengths=40)
    train, valid, _ = by_split(made).values()
    prefixes = {bits[:stop] for bits in train for stop in range(3, 13)}
    shared = [bits for bits in valid if bits in prefixes]
    assert made.notes.total() == len(shared) > 0
    sizes = Counter(map(len, prefixes))
    assert all(sizes[len(bits)] == 2 ** len(bits) for bits in shared)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "sort"}, "'parity', 'recall', 'copy' or 'delayed'"),
        ({"train_lengths": [9, 3]}, "train_lengths must give the shortest length first"),
        ({"train_lengths": [0, 3]}, "train_lengths=.* is not valid"),
        ({"test_lengths": 10**12}, "longest test sequence"),
        ({"kind": "recall", "test_lengths": [2, 40]}, "test_lengths begins at 2.* needs 3"),
        ({"kind": "recall", "items": 17}, "as many different keys"),
        ({"kind": "copy", "symbols": 1}, "only one answer"),
    ],
)
def test_impossible_settings_are_refused(keys, message):
    with pytest.raises(SeqexpError, match=message):
        reader(**keys)


def test_lines_of_a_file_get_their_answers(tmp_path):
    (tmp_path / "train.txt").write_text("k1 v2 k0 v1 . k0 k1\n\nk3 v3 k3\n")
    tags = [record.tags for record in reader(kind="recall", root=str(tmp_path)).records()]
    assert tags == [[None] * 5 + ["v1", "v2"], [None, None, "v3"]]


@pytest.mark.parametrize(
    ("kind", "line", "message"),
    [
        ("parity", "0110", "train.txt:1 has the symbol '0110'"),
        ("parity", "", "train.txt holds no sequences"),
        ("recall", "k1 v1 k2", "train.txt:1, the first k2 has no value"),
        ("copy", "v1 ? ?", r"train.txt:1, a \? has no value left"),
    ],
)
def test_a_line_without_answers_is_refused(kind, line, message, tmp_path):
    (tmp_path / "train.txt").write_text(line)
    with pytest.raises(SeqexpError, match=message):
        list(reader(kind=kind, root=str(tmp_path)).records())


@pytest.mark.usefixtures("without_pictures")
def test_a_run_scores_only_the_answers_and_predicts(tmp_path):
    model = fit(*harness.arguments("synthetic", "dataset.kind=copy"), run_dir=tmp_path)
    assert model.result["test"]["targets"] == 6 * 2
    assert [own["name"] for own in model.result["baselines"]] == [
        "majority class",
        "each symbol's commonest tag",
    ]
    (tmp_path / "new.txt").write_text("v1 . v0 ? ?\n")
    text, file = model.predict(["v1 . v0 ? ?", tmp_path / "new.txt"])
    assert text["prediction"] == file["prediction"]
    assert len(text["prediction"]) == 5


@pytest.mark.parametrize(
    ("given", "std"), [([], 1), (["encoder.embedding_std=null"], 0.1 / 3**0.5)]
)
def test_embeddings_start_large(given, std):
    experiment = harness.experiment("synthetic", "task.embedding_size=999", *given)
    task = experiment.build_task(prepare(experiment.reader).codec)
    assert task.encoder.embedding.weight.std().item() == pytest.approx(std, rel=0.1)


def test_files_that_are_not_read_are_named(tmp_path, caplog):
    for name in ("lines.txt", "more.csv"):
        (tmp_path / name).write_text("0 1\n")
    assert Synthetic().sources(tmp_path) == [tmp_path / "lines.txt"]
    assert "these are not read: more.csv." in caplog.text
