"""The parts of the CUDA path that a CPU can run."""

import numpy as np
import pytest
import torch

from seqexp import SeqexpError
from seqexp.batching import placement
from seqexp.batching.collate import collate
from seqexp.batching.placement import resident_fields
from seqexp.data.cache import prepare
from seqexp.models.backbone import map_state
from seqexp.models.lstm import LSTM
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.device import Machine
from seqexp.training.loading import Request
from seqexp.training.run import run
from seqexp.training.steps import make_step
from seqexp.training.steps.token import TokenStep
from seqexp.training.trainer import largest_step, try_largest_step
from tests import harness


def training_pass(*case):
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    corpus = task.objective.presented(data.splits["train"])
    plan = experiment.strategy.plan(corpus.lengths)
    epoch = make_step(task, corpus, plan, Machine(), seed=0, epoch=0)
    epoch.loader.resident = resident_fields(corpus, torch.device("cpu"), room=1e9)
    return epoch


def test_arrays_of_any_kind_come_whole_through_one_buffer():
    grid = np.arange(24).reshape(2, 3, 4)
    arrays = [grid % 3 == 0, grid.T, grid[:, :0] / 2, grid[:, 1].astype(np.float16), np.array(7.5)]
    tensors = placement._through_one_buffer(arrays, torch.device("cpu"))
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
    product = torch.ones((), requires_grad=True) * tensors[-1]
    tensors[1].zero_()
    product.backward()


def test_a_resident_corpus_gives_the_same_batches_and_a_large_one_stays_on_the_host():
    epoch = training_pass("tidigits", "batching=chunked")
    assert list(epoch.loader.resident) == ["frames"]
    for rows in epoch.plan:
        torch.testing.assert_close(
            epoch.loader.send([Request(rows)])[0].fields, collate(epoch.corpus, rows).fields
        )
    assert resident_fields(epoch.corpus, torch.device("cpu"), room=100) == {}


@pytest.mark.parametrize("strategy", harness.options("batching"))
def test_the_trial_is_as_large_as_any_step(strategy):
    epoch = training_pass("tidigits", f"batching={strategy}")
    rows = largest_step(epoch.plan)
    held = rows.lengths.sum() if strategy == "packed" else len(rows) * rows.lengths.max()
    assert held == epoch.plan.positions.max()
    try_largest_step(epoch)
    assert all(parameter.grad is not None for parameter in epoch.task.parameters())


def test_running_out_of_memory_comes_with_advice(tmp_path, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(TokenStep, "backward", exhausted)
    with pytest.raises(SeqexpError, match=r"Set trainer\.memory"):
        run(harness.experiment("ptb"), tmp_path)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["qrnn", "transformer", "lstm"])
def test_half_precision_follows_full_precision(tmp_path, precision, model):
    case = ["tidigits", f"model={model}", "batching=stateful", "trainer.epochs=1", "optim=sgd"]
    full = run(harness.experiment(*case, "optim.lr=0.01"), tmp_path / "full")
    case += ["optim.lr=0.01", f"trainer.precision={precision}"]
    half = run(harness.experiment(*case), tmp_path / "half")
    assert half["weights_sha256"] != full["weights_sha256"]
    assert half["test"]["loss"] == pytest.approx(full["test"]["loss"], rel=0.1)


class Mixing(LSTM):
    """A user's layer, which takes its state only in the precision of its input."""

    def forward(self, x, lengths, state=None):
        before = torch.zeros_like(x[:, 0]) if state is None else state
        return super().forward(x.lerp(before[:, None], 0.5), lengths)[0], lengths, x[:, -1]


@pytest.mark.parametrize(
    "model", ["model=lstm", "model=gru", "model=qrnn", f"model._target_={__name__}.Mixing"]
)
def test_a_state_that_a_gpu_left_in_half_precision_resumes_on_a_cpu(tmp_path, model):
    case = ["tidigits", model, "batching=stateful", "trainer.precision=bf16"]
    case.append("trainer.check=false")  # Mixing hands on only a part of its state.
    whole = run(harness.experiment(*case, "trainer.max_steps=4"), tmp_path / "whole")
    run(harness.experiment(*case, "trainer.max_steps=1"), tmp_path)
    checkpoint = Checkpoints(tmp_path).load_last()
    (share,) = checkpoint["lanes"]
    share |= {"device": "cuda", "state": map_state(torch.Tensor.half, share["state"])}
    Checkpoints(tmp_path).save_last(checkpoint)
    resumed = run(harness.experiment(*case, "trainer.max_steps=4"), tmp_path)
    assert resumed["test"]["loss"] == pytest.approx(whole["test"]["loss"], rel=0.01)
