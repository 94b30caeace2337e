"""`export`, as a user runs it, against the run's own scores on its test data."""

import json
import runpy
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import soundfile
import torch

import seqexp
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.library.trained import Trained
from seqexp.tasks.heads.head import TokenHead
from seqexp.training.run import run
from tests import harness
from tests.manual import pages
from tests.samples.speech import tones

pytestmark = pytest.mark.usefixtures("without_pictures")

WITHOUT_GRAPH = ["model.json", "model.safetensors"]
STATE, SETS = "dataset.columns.label=state", "dataset.columns.tag=3"
CASES = {
    "lstm": "text dataset.unit=byte model.num_layers=2",
    "gru": "table task=regression dataset.columns.label=cost task.shortcut=true",
    "bilstm": "tagged encoder=words_and_characters",
    "qrnn": f"tagged task=next_multilabel {SETS} encoder=words model.width=3",
    "cnn": "pairs task=classification",
    "tcn": "table task=token_regression dataset.columns.label=pulse model.dilations=[1,3]",
    "rocket": "table task=classification",
    "transformer": "text model.context=null model.heads=2",
    "bitransformer": "handwriting task=ctc task.infeasible=skip model.context=3 model.heads=2",
    "conformer": "speech dataset.lookahead=18 dataset.mels=12 task.infeasible=skip",
    "hybrid": f"table task=next_tag {STATE} model.num_layers=4 model.context=5 model.heads=2 "
    "model.mixers=[mingru,mamba2,deltanet,attention] model.feed_forward=0",
}

USERS = """
import torch
import seqexp

class Running(seqexp.Mixer):
    def __init__(self, size):
        super().__init__()

    def forward(self, x, sequences, state):
        y = x.cumsum(1) + (0 if state is None else state[:, None])
        return (y / 100).tanh(), y[:, -1]

class Branching(Running):
    def forward(self, x, sequences, state):
        return super().forward(x if x.shape[1] < 1000 else 2 * x, sequences, state)
"""


@pytest.fixture
def onnxruntime():
    pytest.importorskip("onnxscript")
    return pytest.importorskip("onnxruntime")


@pytest.fixture
def users(cli, monkeypatch):
    Path("exported_mixers.py").write_text(USERS)
    monkeypatch.syspath_prepend(Path.cwd())
    yield lambda name: train(f"text model=hybrid model.mixers=[exported_mixers.{name}]")
    sys.modules.pop("exported_mixers", None)


def train(case):
    dataset, *overrides = case.split()
    quick = "model.num_layers=1", "optim.lr=0.03", "trainer.baselines=false"
    run(harness.experiment(dataset, *quick, *overrides), Path("run"))


def written(folder="run/export"):
    return sorted(path.name for path in Path(folder).iterdir())


def description():
    return json.loads(Path("run/export/model.json").read_text(encoding="utf-8"))


def graph_inputs(batch, about):
    arrays = {"lengths": batch.lengths}
    for name in {each["name"] for each in about["inputs"]} - {"lengths"}:
        arrays[name] = batch.padded(batch[name]) if "characters" in name else batch[name]
    return {
        each["name"]: arrays[each["name"]].numpy().astype(each["type"]) for each in about["inputs"]
    }


def fresh_state(about, rows):
    sizes = {"batch": rows, "past": 0}
    return {
        part["name"]: np.zeros([sizes.get(size, size) for size in part["shape"]], part["type"])
        for part in about["state"]
    }


def assert_gives_the_scores(output, trained, batch, name):
    head = trained.task.head
    y, lengths, _ = trained.task(batch, None)
    if isinstance(head, TokenHead):
        found, scores = output[batch.host_mask], head.score(batch.real(y), batch)
    else:
        found, scores = output, head.score(y, lengths, batch)
    if "standard" in scores:
        target = head.scorer.target
        found, expected = (found - target.mean) / target.deviation, scores["standard"]
    elif "probabilities" in scores:
        found, expected = found if name == "probs" else np.exp(found), scores["probabilities"]
    elif "feasible" in scores:
        found, expected = output[batch.host_mask], batch.real(y)
    else:
        found, expected = -found[np.arange(len(found)), batch.real("targets")], scores["loss"]
    assert expected.std() > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("model", CASES)
def test_a_graph_gives_the_scores_of_its_run(model, cli, onnxruntime):
    train(f"{CASES[model]} model={model}")
    code, _, err = cli("export", "run")
    assert code == 0, err
    about, trained = description(), Trained(Path("run"), ["trainer.device=cpu"])
    session = onnxruntime.InferenceSession("run/export/model.onnx")
    assert str(harness.REPOSITORY).encode() not in Path("run/export/model.onnx").read_bytes()
    streams = model in ("lstm", "qrnn", "tcn", "transformer", "hybrid")
    assert about["streams"] == about["streams_with_padding"] == bool(about["state"]) == streams

    corpus = trained.data().splits["train"]
    batch = collate(corpus, Rows.whole(np.arange(7), corpus.lengths, corpus.lengths.max() + 6))
    inputs, state = graph_inputs(batch, about), fresh_state(about, 7)
    whole = session.run(None, inputs | state)[0]
    with torch.no_grad():
        assert_gives_the_scores(whole, trained, batch, about["output"]["name"])
    for token in range(batch.lengths.max() if streams else 0):
        piece = {k: v[:, token : token + 1] for k, v in inputs.items() if k != "lengths"}
        output, *after = session.run(None, piece | state | {"lengths": np.ones(7, np.int64)})
        state = dict(zip(state, after, strict=True))
        real = batch.host_mask[:, token]
        np.testing.assert_allclose(output[real, 0], whole[real, token], atol=1e-4, rtol=0)


def test_the_cases_have_every_backbone():
    assert {*CASES, "mingru", "mamba2", "deltanet"} == set(harness.options("model"))


def follow(name, argument, monkeypatch, capsys):
    """Run one of the page's scripts, in which seqexp and PyTorch cannot be imported."""
    blocks = pages.blocks(pages.DOCS / "export.md")
    Path(name).write_text(next(text for _, text in blocks if pages.file_name(text) == name))
    capsys.readouterr()
    with monkeypatch.context() as patch:
        for module in [m for m in sys.modules if m.partition(".")[0] in ("seqexp", "torch")]:
            patch.setitem(sys.modules, module, None)
        patch.setattr(sys, "argv", [name, "run/export", argument])
        variables = runpy.run_path(name)
    return capsys.readouterr().out.removesuffix("\n"), variables


@pytest.mark.slow
def test_the_pages_script_continues_a_text(cli, onnxruntime, monkeypatch, capsys):
    train("text model=gru trainer.epochs=12 model.dropout=0")
    assert cli("export", "run").code == 0
    (line,) = seqexp.load("run").sample("hé", temperature=0, max_length=40)
    assert follow("generate.py", "hé", monkeypatch, capsys)[0] == line["sample"] != "hé"
    about = description()
    about["preprocessing"]["unit"] = "word"
    Path("run/export/model.json").write_text(json.dumps(about))
    with pytest.raises(AssertionError, match="no characters"):
        follow("generate.py", "hé", monkeypatch, capsys)


def index_in(symbols, symbol):
    return symbols.index(symbol if symbol in symbols else "<unk>")


def assert_predicts(onnxruntime, tokens, given):
    """The graph on one row of these `tokens` gives each the probabilities that `predict` does."""
    about, (line,) = description(), seqexp.load("run").predict([given])
    tokens["lengths"] = len(line["prediction"])
    inputs = {i["name"]: np.array([tokens[i["name"]]], i["type"]) for i in about["inputs"]}
    session = onnxruntime.InferenceSession("run/export/model.onnx")
    (log_probs,) = session.run(None, inputs | fresh_state(about, 1))[0]
    for found, wanted in zip(np.exp(log_probs), line["probabilities"], strict=True):
        by_label = dict(zip(about["decoding"]["labels"], found, strict=True))
        assert by_label == pytest.approx(wanted, abs=1e-5)


@pytest.mark.slow
def test_the_pages_recipe_for_a_table(cli, onnxruntime):
    train("table task=tagging dataset.columns.label=label model=gru dataset.missing=[NA,-999]")
    assert cli("export", "run").code == 0
    settings = description()["preprocessing"]
    times = ["2025-03-01T23:30+02:00", "2025-03-02T07:00+02:00", "2025-03-05T07:10+02:00"]
    cells = pd.DataFrame({"id": "a", "time": times, "pulse": ["", "91", "-999"], "cost": "3"})
    cells = cells.assign(state=["", "new", "\uff49ll "], site=["site1", "site1", "NA"])
    cells.to_csv("new.csv", index=False)

    cells = cells.mask(cells.isin(["", *map(str, settings["missing"])]))
    seconds = np.array([pd.Timestamp(time).timestamp() for time in times])
    numbers = (cells[settings["numeric"]].astype(float) - settings["mean"]) / settings["deviation"]
    usual, mean, deviation = settings["gap_scale"]
    numbers["gap"] = (np.log1p(np.diff(seconds, prepend=np.nan) / usual) - mean) / deviation
    angles = 2 * np.pi * seconds[:, None] / 86_400 / [1, 7]
    texts = cells[settings["categorical"]].fillna("").map(str.strip)
    texts = texts.map(lambda text: unicodedata.normalize("NFKC", text)).to_numpy()
    tokens = {
        "values": np.hstack([numbers.ffill().fillna(0), np.sin(angles), np.cos(angles)]),
        "missing": numbers.isna(),
        "categories": [list(map(index_in, settings["symbols"], row)) for row in texts],
    }
    assert_predicts(onnxruntime, tokens, Path("new.csv"))


@pytest.mark.slow
def test_the_pages_recipe_for_words(cli, onnxruntime):
    train("tagged encoder=words_and_characters model=gru dataset.lowercase=true")
    assert cli("export", "run").code == 0
    settings = description()["preprocessing"]
    text = f" O\u0308do\u0308n  saw\tTHE zebra {'Ann' * 7}{'dog' * 7}"
    words = unicodedata.normalize("NFC", text).split()
    spelled = [word if len(word) <= 32 else word[:16] + word[-16:] for word in words]
    letters = [[index_in(settings["letters"], letter) for letter in word] for word in spelled]
    tokens = {
        "inputs": [index_in(settings["symbols"], word.lower()) for word in words],
        "characters": [ids + [0] * (32 - len(ids)) for ids in letters],
        "characters_lengths": list(map(len, letters)),
    }
    assert_predicts(onnxruntime, tokens, text)


@pytest.mark.slow
def test_the_pages_script_transcribes(cli, onnxruntime, monkeypatch, capsys):
    train(f"{CASES['conformer']} model=conformer model.causal=true dataset.compact=false")
    assert cli("export", "run").code == 0
    soundfile.write("said.wav", tones("bca ab"), 8000)
    (line,) = seqexp.load("run").predict([Path("said.wav")])
    text, variables = follow("transcribe.py", "said.wav", monkeypatch, capsys)
    assert text == line["prediction"] != ""
    codec = Trained(Path("run")).codec
    example = codec.encode(seqexp.Record("", codec.accept(soundfile.read("said.wav"))), {})
    np.testing.assert_allclose(variables["tokens"], example.tokens["frames"], atol=1e-4)


def test_the_weights_load_and_nothing_is_overwritten(cli):
    train("text model=lstm")
    assert cli("export", "run", "--no-onnx").code == 0
    assert written() == WITHOUT_GRAPH
    trained = Trained(Path("run"), ["trainer.device=cpu"])
    weights = safetensors.torch.load_file("run/export/model.safetensors")
    torch.testing.assert_close(weights, dict(trained.task.state_dict()), atol=0, rtol=0)
    assert description()["preprocessing"]["symbols"] == trained.codec.symbols

    Path("model.onnx").write_text("mine")
    for folder, name in [("run/export", "model.safetensors"), (".", "model.onnx")]:
        code, _, err = cli("export", "run", "--no-onnx", "--out", folder)
        assert code == 1
        assert f"{name} exists" in err
    assert Path("model.onnx").read_text() == "mine"
    assert not Path("model.json").exists()


def test_without_the_extra_there_are_weights_and_advice(cli, monkeypatch):
    train("text model=lstm")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    code, _, err = cli("export", "run")
    assert (code, written()) == (0, WITHOUT_GRAPH)
    assert "seqexp[onnx]" in err


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("documents task=classification model=lstm", "SentenceEncoder reads sentences"),
        ("pairs task=seq2seq", "DecoderHead searches"),
        ("arrays task=forecasting", "Head builds a forecast"),
        ("hawkes", "Head gives a distribution of times"),
        ("handwriting task=pen", "PenHead gives a mixture"),
        ("text task=masked model=lstm", "MaskedSymbols only pretrains"),
    ],
)
def test_a_part_without_a_graph_is_refused_by_name(case, reason, onnxruntime):
    from seqexp.export.verification import verified_onnx

    experiment = harness.experiment(*case.split())
    with pytest.raises(seqexp.SeqexpError, match=reason):
        verified_onnx(experiment.build_task(prepare(experiment.reader).codec).eval())


@pytest.mark.slow
def test_a_graph_that_differs_is_not_written(cli, onnxruntime, monkeypatch):
    """The planted fault shows only once a state is handed on."""
    train("text model=qrnn")
    wrong = "seqexp.export.operations.OnnxSequences._latest"
    monkeypatch.setattr(wrong, lambda self, seen, history: seen[:, :history])
    code, _, err = cli("export", "run")
    assert (code, written()) == (1, WITHOUT_GRAPH)
    assert "differs from seqexp" in err
    assert "[1] and then [1]" in err


@pytest.mark.slow
def test_a_users_mixer_needs_trust_and_is_exported(users, cli, onnxruntime):
    users("Running")
    code, _, err = cli("export", "run")
    assert code == 1
    assert "--trust" in err
    Path("exported_mixers.py").write_text(USERS.replace("100)", "50)"))
    del sys.modules["exported_mixers"]
    assert "--code=stored" in cli("export", "run", "--trust").err
    assert not Path("run/export").exists()
    code, _, err = cli("export", "run", "--trust", "--code=stored")
    assert code == 0, err
    assert description()["streams"]
    assert not description()["streams_with_padding"]


@pytest.mark.slow
def test_a_branch_beyond_the_verified_lengths_is_refused(users, cli, onnxruntime):
    users("Branching")
    code, _, err = cli("export", "run", "--trust")
    assert (code, written()) == (1, WITHOUT_GRAPH)
    assert "one path for all sizes" in err
    assert "999" in err
