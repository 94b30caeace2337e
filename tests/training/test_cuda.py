"""The CUDA path. Without a GPU, PyTorch's meta device stands in: it has no values, so waiting for
one raises, and so does mixing it with a tensor that was left on the host."""

import pytest
import torch

from seqexp import SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.placement import resident_fields
from seqexp.data.cache import prepare
from seqexp.tasks.heads import ctc
from seqexp.training.device import Machine
from seqexp.training.run import run
from seqexp.training.step import TrainingPass, largest_step, try_largest_step
from tests import harness

CASES = harness.cases() | {
    f"ptb-{model}": ("ptb", f"model={model}") for model in ("gru", "qrnn", "transformer")
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
both_kinds = pytest.mark.parametrize("strategy", ["bucketed", "stateful"])


def training_pass(device, *case):
    experiment, device = harness.experiment(*case), torch.device(device)
    data = prepare(experiment.reader)
    task, corpus = experiment.build_task(data.codec).to(device), data.splits["train"]
    plan = experiment.strategy.plan(corpus.lengths)
    epoch = TrainingPass(task, corpus, plan, Machine(device), seed=0, epoch=0)
    epoch.resident = resident_fields(corpus, device, room=1e9)
    return epoch


@every_case
def test_a_step_stays_on_its_device_and_never_waits_for_it(case, monkeypatch):
    monkeypatch.setattr(ctc, "_ctc", lambda y, lengths, labels, counts: y.sum((1, 2)) * counts)
    epoch = training_pass("meta", *case, "batching=stateful", "model.num_layers=1")
    for step in range(2):
        assert epoch.backward(epoch.plan[step]).values.is_meta


def test_a_resident_corpus_gives_the_same_batches_and_a_large_one_stays_on_the_host():
    epoch = training_pass("cpu", "tidigits", "batching=chunked")
    assert list(epoch.resident) == ["frames"]
    for rows in epoch.plan:
        torch.testing.assert_close(epoch.collate(rows).fields, collate(epoch.corpus, rows).fields)
    assert resident_fields(epoch.corpus, torch.device("cpu"), room=100) == {}


@pytest.mark.parametrize("strategy", harness.options("batching"))
def test_the_trial_is_as_large_as_any_step(strategy):
    epoch = training_pass("cpu", "tidigits", f"batching={strategy}")
    rows = largest_step(epoch.plan)
    assert len(rows) * rows.lengths.max() == (epoch.plan.rows * epoch.plan.widths).max()
    try_largest_step(epoch)
    assert all(parameter.grad is not None for parameter in epoch.task.parameters())


def test_running_out_of_memory_comes_with_advice(tmp_path, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(TrainingPass, "backward", exhausted)
    with pytest.raises(SeqexpError, match=r"trainer\.accumulate=2 halves"):
        run(harness.experiment("ptb"), tmp_path)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["qrnn", "transformer", "lstm"])
def test_half_precision_follows_full_precision(tmp_path, device, precision, model):
    case = ["tidigits", f"model={model}", "batching=stateful", "trainer.epochs=1", "optim=sgd"]
    case += [f"trainer.device={device}", "optim.lr=0.01"]
    full = run(harness.experiment(*case), tmp_path / "full")
    half = run(harness.experiment(*case, f"trainer.precision={precision}"), tmp_path / "half")
    assert half["weights_sha256"] != full["weights_sha256"]
    assert half["test"]["loss"] == pytest.approx(full["test"]["loss"], rel=0.1)


@pytest.mark.gpu
@every_case
@both_kinds
def test_cuda_resumes_exactly_and_agrees_with_the_cpu(case, strategy, tmp_path):
    def train(name, device, steps):
        settings = [f"trainer.device={device}", f"trainer.max_steps={steps}", "optim=sgd"]
        experiment = harness.experiment(*case, f"batching={strategy}", *settings, "optim.lr=0.01")
        return run(experiment, tmp_path / name)

    whole = train("whole", "cuda", 5)
    train("resumed", "cuda", 2)
    assert train("resumed", "cuda", 5)["weights_sha256"] == whole["weights_sha256"]
    assert train("cpu", "cpu", 5)["test"]["loss"] == pytest.approx(whole["test"]["loss"], rel=1e-3)


@pytest.mark.gpu
@both_kinds
@pytest.mark.parametrize("model", ["lstm", "gru", "qrnn", "transformer"])
def test_a_step_on_cuda_does_not_synchronise(strategy, model):
    epoch = training_pass("cuda", "ptb", f"batching={strategy}", f"model={model}")
    epoch.backward(epoch.plan[0])
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = epoch.backward(epoch.plan[1])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.values.isfinite().all()
