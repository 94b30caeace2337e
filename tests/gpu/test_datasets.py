"""Every dataset and task on the card."""

import json

import numpy as np
import pytest
import torch

import seqexp
from seqexp.runs.directory import plain
from seqexp.tasks.heads.masked import MaskedHead
from seqexp.tasks.protocols import ContinuesSequences, Samples, Sampling
from seqexp.training.embedding import embed
from seqexp.training.evaluation import score
from tests import harness
from tests.gpu.card import LAST, PLAIN, close_to, each, gradient_gap, train

pytestmark = pytest.mark.gpu

each_case = each("case", harness.cases())


@each_case
@pytest.mark.usefixtures("without_pictures")
def test_a_stateful_run_resumes_exactly_and_agrees_with_the_cpu(case, tmp_path):
    def until(steps, name, device="cuda"):
        settings = "batching=stateful", f"trainer.max_steps={steps}", "trainer.solve=false", *PLAIN
        return train(tmp_path / name, *case, *settings, device=device)

    whole = until(4, "whole")
    until(2, "resumed")
    assert until(4, "resumed")["weights_sha256"] == whole["weights_sha256"]
    assert until(4, "cpu", "cpu")["test"]["loss"] == close_to(whole, 1e-3)
    assert gradient_gap(tmp_path / "cpu", tmp_path / "whole") < 1e-2


@pytest.fixture(scope="module", params=harness.cases().values(), ids=harness.cases())
def trained(request, tmp_path_factory):
    """A packed run with its pictures: its settings, its folder and its result."""
    case = *request.param, "batching=packed", "trainer.max_steps=2", "trainer.solve=false", *PLAIN
    folder = tmp_path_factory.mktemp("run")
    return case, folder, train(folder, *case, device=LAST)


@pytest.mark.usefixtures("without_pictures")
def test_recomputation_keeps_the_result(trained, tmp_path):
    case, folder, whole = trained
    divided = train(tmp_path, *case, "trainer.recompute_window=4")
    assert divided["test"]["loss"] == close_to(whole, 1e-3)
    assert gradient_gap(folder, tmp_path) < 1e-2


@pytest.mark.usefixtures("without_pictures", "no_skipped_steps")
@pytest.mark.parametrize(
    ("precision", "setting"), [("bf16", "trainer.accumulate=2"), ("fp16", "batching=padded")]
)
def test_half_precision_follows_full_precision(trained, precision, setting, tmp_path):
    case, folder, full = trained
    half = train(tmp_path, *case, f"trainer.precision={precision}", setting)
    assert half["test"]["loss"] == close_to(full, 0.02)
    # Rounding can flip the sign of a quantile loss's gradient.
    assert gradient_gap(folder, tmp_path) < 0.25


def test_evaluate_gives_the_runs_loss_on_the_card_and_on_the_cpu(trained, cli):
    _, folder, result = trained
    for device in ("cuda", "cpu"):
        scored = json.loads(cli("evaluate", folder, f"trainer.device={device}").out)
        assert scored["loss"] == close_to(result, 1e-3)


@torch.no_grad()
def answers(folder, pictures, *overrides):
    """For the test split: the predictions, the embeddings, and any samples that the task draws."""
    trained = seqexp.load(folder, *overrides)._trained
    task, test = trained.task, trained.data().splits["test"]
    objective, sampling, samples = task.objective, Sampling(0, 2, 1.0, 1.0, 5, pictures), []
    with trained.predictor() as predictor:
        how = predictor.strategy, predictor.machine
        lines = []
        if not isinstance(objective, MaskedHead):  # It has nothing to predict for new input.
            lines = list(objective.predict(test, lambda: score(task, test, *how)))
        with predictor.machine.autocast():
            if isinstance(objective, ContinuesSequences):
                samples = list(objective.sample_after(test.between(0, 1), sampling))
            elif isinstance(objective, Samples):
                samples = list(objective.sample([prompt_for(trained, test)], sampling))
        return plain(lines), embed(task, test, *how), plain(samples)


def prompt_for(trained, test):
    is_handwriting = trained.experiment.config["choices"]["task"] == "synthesis"
    return test.text("text", 0) if is_handwriting else ""


def test_predictions_embeddings_and_samples_follow_the_cpus(trained, tmp_path):
    _, folder, _ = trained
    lines, vectors, samples = answers(folder, tmp_path, "trainer.device=cpu")
    for precision, tolerance in [("float32", 1e-3), ("bf16", 0.1)]:
        settings = f"trainer.device={LAST}", f"trainer.precision={precision}"
        own_lines, own_vectors, own_samples = answers(folder, tmp_path, *settings)
        assert np.linalg.norm(own_vectors - vectors) <= tolerance * np.linalg.norm(vectors)
        assert [*map(set, own_lines + own_samples)] == [*map(set, lines + samples)]
        # In half precision another answer may come first.
        if precision == "float32":
            assert own_lines + own_samples == roughly(lines + samples)


def roughly(value):
    """What equals these plain values, but for rounding."""
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-2, abs=1e-3) if isinstance(value, float) else value
