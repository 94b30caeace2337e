"""Trained runs, opened on the card."""

import json
import subprocess
import sys

import numpy as np
import pytest

import seqexp
from seqexp.utils import cublas
from tests import harness
from tests.gpu.card import CAUSAL, WIDE, each, needs_card, train

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("without_pictures")]

precisions = pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-3), ("bf16", 0.05)]
)
FRAMES = np.random.default_rng(0).normal(3, 2, size=(30, 5))


def opened(folder, precision, *case):
    """The run on the card in the given precision, and on the CPU in float32."""
    train(folder, *case, "trainer.max_steps=3", "trainer.baselines=false")
    model = seqexp.load(folder, "trainer.device=cuda", f"trainer.precision={precision}")
    assert next(model.module.parameters()).is_cuda
    return model, seqexp.load(folder, "trainer.device=cpu")


@precisions
@each("backbone", CAUSAL)
def test_predict_and_stream_agree_with_the_cpu(tmp_path, backbone, precision, tolerance):
    case = ["arrays", "task=regression", *backbone, WIDE]
    model, on_cpu = opened(tmp_path, precision, *case)
    values, stream = FRAMES[:, :3] - 3, model.stream()
    for piece in np.split(values, [1, 12]):
        stream.feed(piece)
    wanted = pytest.approx(on_cpu.predict([values])[0]["prediction"], abs=tolerance)
    assert model.predict([values, values[:4]])[0]["prediction"] == wanted
    assert stream.end()["prediction"] == wanted


def test_speech_is_transcribed_as_on_the_cpu(tmp_path):
    model, on_cpu = opened(tmp_path, "float32", "tidigits")
    stream, (wanted,) = model.stream(), on_cpu.predict([FRAMES])
    for piece in np.split(FRAMES, [7, 20]):
        stream.feed(piece)
    for line in (*model.predict([FRAMES]), stream.end()):
        assert line["prediction"] == wanted["prediction"]
        assert line["probability"] == pytest.approx(wanted["probability"], rel=1e-2)


@precisions
@each("backbone", CAUSAL)
def test_text_is_sampled_and_scored(tmp_path, cli, backbone, precision, tolerance):
    model, on_cpu = opened(tmp_path / "run", precision, "ptb", *backbone, WIDE)
    (scored,), (wanted,) = model.predict(["the cat sat"]), on_cpu.predict(["the cat sat"])
    assert scored["perplexity"] == pytest.approx(wanted["perplexity"], rel=tolerance)
    settings = ["trainer.device=cuda", f"trainer.precision={precision}"]
    printed = cli("predict", "run", *settings, "--text", "the", "--count", 3, "--max-length", 6).out
    assert list(map(json.loads, printed.splitlines())) == model.sample("the", count=3, max_length=6)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_handwriting_is_sampled_repeatably(tmp_path, precision):
    model, _ = opened(tmp_path / "run", precision, "handwriting", "task=pen")
    first, again, other = (
        model.sample(seed=seed, max_length=20, folder=tmp_path) for seed in (0, 0, 1)
    )
    assert first == again != other


@needs_card("cuBLAS")
@pytest.mark.parametrize("seqexp_first", [True, False])
def test_fit_in_a_process_that_has_used_the_card(tmp_path, seqexp_first):
    steps = ["import seqexp", "import torch; x = torch.ones(8, 8, device='cuda'); x @ x"]
    arguments = harness.arguments("ptb", "trainer.device=cuda", "trainer.max_steps=2")
    fit = f"seqexp.fit(*{arguments!r}, run_dir='run').sample()"
    program = "\n".join([*(steps if seqexp_first else reversed(steps)), fit])
    environment = harness.subprocess_environment()
    del environment[cublas.VARIABLE]
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    recorded = json.loads((tmp_path / "run" / "environment.json").read_text())["switches"]
    assert recorded["deterministic"] in (["error"] if seqexp_first else ["error", "warn"])
