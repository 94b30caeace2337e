"""Pairings that no single dataset was written for, and parts that users add."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import seqexp
from seqexp import SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.tasks.encoders.symbols import SymbolEncoder
from seqexp.training.run import run
from tests import harness
from tests.samples.speech import tones
from tests.training.steps.test_packed import assert_same_gradient, first_step

LEARNING = ("optim.lr=0.05", "model.dropout=0", "model.num_layers=1", "trainer.epochs=8")
OWN_CODE = """
from dataclasses import dataclass

import torch
from torch import nn

import seqexp


class Counts(seqexp.SequenceHead):
    predicts = seqexp.kinds.Number

    def __init__(self, target, size, floor: float = 0.1):
        super().__init__()
        self.rate, self.floor = nn.Linear(size, 1), floor

    def targets(self, corpus):
        return (corpus.sequences["amount"] >= 0).astype(int)

    def loss(self, y, lengths, batch):
        rate = self.floor + (self.rate(y)[..., 0].sigmoid() * batch.mask).sum(dim=1)
        return rate - batch["amount"].float() * rate.log()


class OneHot(seqexp.Encoder):
    reads = seqexp.kinds.Symbols

    def __init__(self, source, backbone, gain: float):
        super().__init__()
        self.output_size, self.gain = len(source.symbols), nn.Parameter(torch.tensor(gain))

    def forward(self, batch, state):
        x = nn.functional.one_hot(batch["inputs"], self.output_size)
        return self.gain * x, batch.lengths, None


class Shifted(OneHot):
    def forward(self, batch, state):
        x, lengths, _ = super().forward(batch, None)
        before = torch.zeros_like(x[:, :1]) if state is None else state
        return x + torch.cat([before, x[:, :-1]], dim=1), lengths, x[:, -1:]


class Peeking(OneHot):
    carries_state = False

    def forward(self, batch, state):
        x, lengths, _ = super().forward(batch, None)
        return nn.functional.pad((x * batch.mask[..., None])[:, 1:], (0, 0, 0, 1)), lengths, None


class Next(seqexp.TokenHead):
    predicts = seqexp.kinds.NextClass
    counted = "next_tagged"

    def __init__(self, target, size):
        super().__init__()
        self.out = nn.Linear(size, len(target.classes))

    @classmethod
    def feedback_size(cls, target):
        return 1

    def feedback(self, batch):
        return [batch["past_tag"].float()[..., None]]

    def loss(self, y, batch):
        chosen = self.out(y).log_softmax(-1).gather(1, batch.real("next_tag").clamp(0)[:, None])
        return -chosen[:, 0] * batch.real("next_tagged")


@dataclass(kw_only=True)
class Slashes(seqexp.readers.Tagged):
    def sources(self, root):
        return [root]

    def read(self, root):
        for number, line in enumerate(root.read_text().splitlines()):
            words, tags = zip(*(item.split("/") for item in line.split()))
            yield seqexp.Record(str(number), list(words), tags=tags)
"""


@pytest.fixture
def user_cli(cli, tmp_path, monkeypatch):
    files = {
        "parts.py": OWN_CODE,
        "conf/task/counts.yaml": "_target_: parts.Counts\nfloor: 0.2\n",
        "conf/task/next.yaml": "_target_: parts.Next\n",
        "conf/encoder/one_hot.yaml": "_target_: parts.OneHot\ngain: 2\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda *arguments: cli(*arguments, "--config-dir=conf")


@pytest.mark.parametrize("dataset", ["pairs", "documents", "speech"])
def test_a_users_head_meets_any_encoder(user_cli, cli, dataset):
    labels = harness.labels_for(dataset, "regression")
    arguments = [a for a in harness.arguments(dataset, "task=counts", *labels) if "task." not in a]
    code, _, err = user_cli(*arguments, "batching=stateful", "hydra.run.dir=run")
    assert code == 0, err
    assert "head.rate.weight" in torch.load("run/checkpoints/best.pt")["weights"]
    recorded = json.loads(Path("run/result.json").read_text())["test"]
    assert json.loads(cli("evaluate", "run", "--trust").out) == recorded
    assert "Did you mean task.floor" in user_cli(*arguments, "+task.flor=1").err


@pytest.mark.parametrize("case", [("tagged",), ("pairs",), ("pairs", "task=counts")], ids=str)
def test_a_users_encoder_meets_any_head(user_cli, cli, case):
    arguments = harness.arguments(*case, "encoder=one_hot", "freeze=[encoder]")
    code, _, err = user_cli(*arguments, "hydra.run.dir=run")
    assert code == 0, err
    assert torch.load("run/checkpoints/best.pt")["weights"]["encoder.gain"] == 2
    assert "parts.OneHot" in cli("evaluate", "run").err


@pytest.mark.parametrize(("encoder", "sound"), [("Shifted", True), ("Peeking", False)])
def test_a_users_encoder_may_carry_a_state_and_may_not_peek(user_cli, encoder, sound):
    choices = ["task=next", "encoder=one_hot", f"encoder._target_=parts.{encoder}"]
    code, out, err = user_cli("check", *harness.arguments("tagged", *choices))
    assert (code == 0) == sound, out + err
    assert sound or re.search(r"(?i)(fail|broken).*whole task depends on a later", out + err)


def test_a_users_head_for_the_next_token_refuses_to_look_ahead_and_can_be_pickled(user_cli):
    arguments = harness.arguments("tagged", "task=next", "hydra.run.dir=run")
    assert "looks ahead" in user_cli(*arguments, "model=bilstm").err
    user_cli(*arguments)
    module = seqexp.load("run", trust=True).module
    torch.testing.assert_close(pickle.loads(pickle.dumps(module)).state_dict(), module.state_dict())


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (("speech", "encoder=frames", "task.masking.bands=0"), ("masking", "bands", 0)),
        (("text", "encoder=words", "task.embedding_dropout=0.5"), ("dropout", "p", 0.5)),
        (("pairs", "dataset.suggests.embedding_size=12"), ("embedding", "embedding_dim", 12)),
    ],
    ids=str,
)
def test_a_tasks_keys_reach_a_chosen_encoder(case, expected):
    experiment, (part, name, value) = harness.experiment(*case), expected
    encoder = experiment.build_task(prepare(experiment.reader).codec).encoder
    assert getattr(getattr(encoder, part), name) == value


def test_stacked_pen_points_cannot_start_a_model_of_the_next_point(tmp_path):
    run(harness.experiment("handwriting", "task=seq2seq", "dataset.stride=2"), tmp_path / "text")
    with pytest.raises(SeqexpError, match=r"dataset\.stride=1"):
        run(harness.experiment("handwriting", f"init_from={tmp_path / 'text'}"), tmp_path / "pen")


def test_an_empty_transcript_in_a_table_is_refused(tmp_path):
    rows = (f"s{n},{t},{t},{'a b' * bool(n)}\n" for n in range(12) for t in range(4))
    (tmp_path / "all.csv").write_text("id,time,x,label\n" + "".join(rows))
    with pytest.raises(SeqexpError, match="have no label: s0"):
        run(harness.experiment("table", "task=ctc", f"dataset.root={tmp_path}"), tmp_path / "run")


def test_ids_may_come_padded(tmp_path):
    np.savez(tmp_path / "ids", values=[[5, 6, 0], [7, 0, 0]], lengths=[2, 1])
    records = seqexp.readers.Arrays(root=str(tmp_path)).records()
    assert [record.data.values.ravel().tolist() for record in records] == [[5, 6], [7]]


def test_speech_commands_keeps_its_classes_speakers_and_lists(tmp_path):
    names = ["_background_noise_/a.wav", "_silence_/test/a.wav", "no/a_nohash_0.wav", "no/b.wav"]
    for path in map(tmp_path.joinpath, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, tones("a"), 8000)
    (tmp_path / "validation_list.txt").write_text(".\\no\\b.wav\nno/c.wav\n")
    reader = seqexp.readers.Speech(root=str(tmp_path))
    reader.set_target(seqexp.kinds.Class)
    found = [(record.label, record.split, record.group) for record in reader.records()]
    assert found == [("_silence_", "test", None), ("no", "train", "a"), ("no", "valid", None)]
    assert list((+reader.notes).values()) == [1, 1]


def test_a_users_format_extends_a_built_in_reader(user_cli):
    Path("brown.txt").write_text("the/at dog/nn ran/vbd\n" * 12)
    reader = ["dataset._target_=parts.Slashes", "dataset.root=brown.txt", "hydra.run.dir=run"]
    user_cli(*harness.arguments("tagged", *LEARNING, *reader, "dataset.allow_repeats=true"))
    assert json.loads(Path("run/result.json").read_text())["test"]["accuracy"] == 1


@pytest.mark.parametrize("layout", ["folders", "split folders", "lists", "manifest"])
def test_speech_is_classified_by_its_folder_or_its_label(tmp_path, layout):
    rows = ["path,label"]
    for number in range(24):
        label, split = "ab"[number % 2], ["train", "train", "valid", "test"][number // 6]
        name = f"{split + '/' if layout == 'split folders' else ''}{label}/{number}.wav"
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(
            tmp_path / "data" / name, tones(label * (1 + number % 5), seed=number), 8000
        )
        rows.append(f"{name},{label.upper()}")
    if layout == "manifest":
        (tmp_path / "data" / "all.csv").write_text("\n".join(rows))
    if layout == "lists":
        (tmp_path / "data" / "testing_list.txt").write_text("a/0.wav\nb/1.wav\n")
    root = f"dataset.root={tmp_path / 'data'}"
    result = run(
        harness.experiment("speech", "task=classification", root, *LEARNING), tmp_path / "run"
    )
    assert result["test"]["accuracy"] == 1
    assert result["splits"]["test"]["sequences"] == (6 if layout == "split folders" else 2)
    assert ("test" in result["held_out"]) == (layout in ("folders", "manifest"))

    model, audio = seqexp.load(tmp_path / "run"), (tones("bbbb"), 8000)
    stream = model.stream()
    stream.feed(audio)
    expected = "B" if layout == "manifest" else "b"
    assert model.predict([audio])[0]["prediction"] == stream.end()["prediction"] == expected


def test_a_recogniser_is_fine_tuned_to_classify(tmp_path, caplog):
    run(harness.experiment("speech"), tmp_path / "ctc")
    overrides = ["task=classification", f"init_from={tmp_path / 'ctc'}", "freeze=[backbone]"]
    run(harness.experiment("speech", *overrides), tmp_path / "classes")
    before, after = (seqexp.load(tmp_path / name).module.backbone for name in ("ctc", "classes"))
    torch.testing.assert_close(after.state_dict(), before.state_dict())
    assert "with a new head" in caplog.text


@pytest.mark.parametrize("dataset", ["pairs", "documents"])
def test_plain_sentences_are_classified(tmp_path, dataset):
    rows = (f"a {'very ' * (n // 2)}{w} film,{w}\n" for n, w in enumerate(["good", "bad"] * 12))
    (tmp_path / "films.csv").write_text("text,label\n" + "".join(rows))
    overrides = ["task=classification", f"dataset.root={tmp_path / 'films.csv'}", *LEARNING]
    overrides += ["task.embedding_size=16", "optim.lr=0.02", "trainer.epochs=20"]
    run(harness.experiment(dataset, *overrides), tmp_path / "run")
    lines = seqexp.load(tmp_path / "run").predict(["a very bad film", "a very good film"])
    assert [line["prediction"] for line in lines] == ["bad", "good"]


@pytest.fixture
def ids(tmp_path):
    """Each sequence repeats one id, which as a number would say nothing of its label."""
    first = np.array([7, 1000, 8, 2**40] * 10)
    np.savez(tmp_path / "ids", values=first.repeat(5), lengths=[5] * 40, labels=np.arange(40) % 2)
    return f"dataset.root={tmp_path / 'ids.npz'}", "dataset.allow_repeats=true"


def test_integers_are_embedded_when_asked_and_otherwise_noted(ids, tmp_path):
    notes = prepare(harness.experiment("arrays", *ids).reader).notes["files"]
    assert any("dataset.symbols=true" in note for note in notes)
    result = run(harness.experiment("arrays", *ids, "dataset.symbols=true", *LEARNING), tmp_path)
    assert result["test"]["accuracy"] == 1
    lines = seqexp.load(tmp_path).predict([np.full(5, 8), np.full(5, 1000)])
    assert [line["prediction"] for line in lines] == ["0", "1"]
    with pytest.raises(SeqexpError, match="whole numbers"):
        seqexp.load(tmp_path).predict([np.array([0.5])])


def test_a_language_model_over_ids(ids, tmp_path):
    result = run(
        harness.experiment("arrays", *ids, "task=lm", "batching=stateful", *LEARNING), tmp_path
    )
    assert "joined" not in result["test"]
    likely, unlikely = seqexp.load(tmp_path).predict([np.full(5, 7), np.array([7, 8, 7, 8, 7])])
    assert likely["log_probability"] > unlikely["log_probability"] + 3
    assert (
        seqexp.load(tmp_path).sample("1000", max_length=2, temperature=0.01)[0]["sample"]
        == "1000 1000 1000"
    )


def any_head(kind):
    class Mine(seqexp.TokenHead):
        predicts = kind

        def __init__(self, target, size):
            super().__init__()
            self.out = torch.nn.Linear(size, 7)

        def loss(self, y, batch):
            return self.out(y).square().sum(dim=1)

    return Mine


@pytest.mark.parametrize(
    "case",
    [
        *((name,) for name in ("text", "ptb", "tagged", "pairs", "documents", "events", "speech")),
        ("tidigits",),
        ("synthetic",),
        ("speech", "model=conformer", "dataset.lookahead=18", "dataset.mels=12"),
        ("speech", "model=conformer", "dataset.lookahead=18", "dataset.mels=12", "encoder=frames"),
        ("table", "task.input_dropout=0"),
    ],
    ids=" ".join,
)
def test_swapping_the_head_leaves_the_encoder_as_it_was(case, monkeypatch, tmp_path):
    # The samples set sizes through the task's keys, which a user's file would not have.
    arguments = [a for a in harness.arguments(case[0]) if not a.startswith("task.")]
    config = harness.compose([*arguments, *case[1:]])
    usual = harness.assemble(config)
    monkeypatch.setitem(globals(), "Mine", any_head(usual.task.objective.predicts))
    (tmp_path / "task").mkdir()
    (tmp_path / "task" / "mine.yaml").write_text(f"_target_: {__name__}.Mine\n")
    shared = [a for a in [*arguments, *case[1:]] if not a.startswith("task.")]
    shared.append(f"model={config['choices']['model']}")
    custom = harness.assemble(harness.compose([*shared, "task=mine"], tmp_path))

    data = prepare(usual.reader)
    train = data.splits["train"]
    batch = collate(train, Rows.whole(np.arange(4), train.lengths))
    outputs = []
    for experiment in (usual, custom):
        encoder = experiment.build_task(data.codec).encoder.train()
        torch.manual_seed(0)
        outputs.append(encoder(batch, None)[0])
    assert torch.equal(*outputs)


def packed_step(monkeypatch, dataset, **parts):
    """A packed step with these classes, whose gradient must be the padded step's."""
    config = harness.config(dataset)
    for group, kind in parts.items():
        monkeypatch.setitem(globals(), group, kind)
        config[group] = {"_target_": f"{__name__}.{group}"}
    strategies = seqexp.Packed(batch_size=7), seqexp.Padded(batch_size=7)
    packed, padded = (first_step(harness.assemble(config), strategy) for strategy in strategies)
    assert_same_gradient(packed, padded)
    return packed


def test_a_users_head_is_packed_and_may_read_padded_fields(monkeypatch):
    class Padding(any_head(seqexp.kinds.TokenClass)):
        def __init__(self, target, size):
            super().__init__(target, size)
            # A linear probe is a likely name for a user's layer.
            self.dropout, self.probe = seqexp.Dropout(0.5), torch.nn.Identity()

        def loss(self, y, batch):
            assert {"tag", "characters_lengths"} <= batch.fields.keys() & batch.host.keys()
            assert batch["characters"].tolist() == batch.host["characters"].tolist()
            tags = batch["tag"] + batch.tensor(batch.host["tag"]) * batch.mask
            rows = self.out(batch.padded(self.dropout(y)))[..., 0] * tags / batch.lengths[:, None]
            return batch.real(rows).square()

    assert packed_step(monkeypatch, "tagged", task=Padding).loader.packs


def test_a_users_sequence_head_is_packed_and_may_read_any_field(monkeypatch):
    class Reading(seqexp.SequenceHead):
        predicts = seqexp.kinds.Class

        def __init__(self, target, size):
            super().__init__()
            self.out, self.dropout = torch.nn.Linear(size, 1), seqexp.Dropout(0.5)

        def targets(self, corpus):
            return np.ones(len(corpus), int)

        def loss(self, y, lengths, batch):
            values = batch["values"] + batch.tensor(batch.host["values"])
            tokens = self.out(self.dropout(y))[..., 0] * values[..., 0] * batch.mask
            return (tokens.sum(dim=1) / lengths - batch["label"]).square()

    assert packed_step(monkeypatch, "table", task=Reading).loader.packs


def test_a_head_whose_layer_mixes_tokens_is_not_packed(monkeypatch):
    class Summing:
        def per_token(self, y):
            return y.cumsum(dim=1)

    class Head(Summing, any_head(seqexp.kinds.TokenClass)):
        pass

    assert not packed_step(monkeypatch, "tagged", task=Head).loader.packs


def test_an_empty_subclass_of_a_kind_stands_for_its_parent(monkeypatch):
    class Tags(seqexp.kinds.TokenClass):
        pass

    class Tokens(seqexp.kinds.Symbols):
        pass

    class Encoder(SymbolEncoder):
        reads = Tokens

    step = packed_step(monkeypatch, "tagged", task=any_head(Tags), encoder=Encoder)
    assert step.loader.packs
    assert step.task.head.predicts is seqexp.kinds.TokenClass


@pytest.mark.parametrize("declared", [False, True])
def test_a_users_encoder_is_packed_if_it_declares_itself_tokenwise(declared, monkeypatch):
    class OneHot(seqexp.Encoder):
        reads, tokenwise = seqexp.kinds.Symbols, declared

        def __init__(self, source, backbone):
            super().__init__()
            self.output_size = len(source.symbols)

        def forward(self, batch, state):
            return torch.eye(self.output_size)[batch["inputs"]], batch.lengths, None

    assert packed_step(monkeypatch, "tagged", encoder=OneHot).loader.packs == declared
