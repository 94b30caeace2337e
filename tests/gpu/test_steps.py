"""What a step asks of the card, for every dataset, task and backbone."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqexp.data.cache import prepare
from seqexp.models.lstm import LSTM
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.device import configured
from seqexp.training.distributed import World
from seqexp.training.evaluation import presented
from seqexp.training.journal import Journal
from seqexp.training.trainer import Trainer
from tests import harness
from tests.gpu.card import BACKBONES, WIDE, each, without_waiting

pytestmark = pytest.mark.gpu

CASES = harness.cases() | {
    f"{dataset}-{model}": (dataset, f"model={model}", "model.hidden_size=32")
    for dataset in ("tidigits", "documents")
    for model in harness.options("model")
}
WINDOWS = "batching=stateful"

# As torch.use_deterministic_algorithms lists them. It lists NLLLoss and cumsum too, but only the
# spatial form of the first raises, and the second has not since torch 2.6.
RAISE = {
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "max_pool3d_with_indices_backward"),
    *("fractional_max_pool2d_backward", "fractional_max_pool3d_backward"),
    *("max_unpool2d", "max_unpool3d", "grid_sampler_2d_backward", "grid_sampler_3d_backward"),
    *(
        f"upsample_{kind}_backward"
        for kind in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")
    ),
    *(f"reflection_pad{n}d_backward" for n in (1, 2, 3)),
    *("nll_loss2d_forward", "_ctc_loss_backward", "_embedding_bag_backward"),
    *("put", "histc", "bincount", "median", "kthvalue", "scatter_reduce"),
}
SORT = {"index_put", "_index_put_impl", "index_add", "index_copy", "scatter", "scatter_add"}


class Calls(TorchDispatchMode):
    """Counts each operation on the device, and the copies to it as `uploads`."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result, name = operation(*args, **kwargs or {}), operation.__name__.partition(".")[0]
        tensors = [t for t in tree_leaves((args, result)) if isinstance(t, torch.Tensor)]
        if any(tensor.is_cuda for tensor in tensors):
            uploads = name in ("_to_copy", "copy_") and any(tensor.is_cpu for tensor in tensors)
            self.counts["uploads" if uploads else name.rstrip("_")] += 1
        return result


def faults(experiment, resident=True):
    """Those of one step, or of two windows. The step before makes the optimiser's state."""
    data, found = prepare(experiment.reader), set()
    task = experiment.build_task(data.codec)
    data = presented(data, task.objective)
    with configured(replace(experiment.trainer, device="cuda"), World()) as machine:
        nowhere = Checkpoints(Path()), Journal(None, 1, None)
        trainer = Trainer(experiment, data, task.to(machine.device), machine, *nowhere)
        if not resident:
            trainer._resident = {}
        step = trainer._update(trainer.begin_epoch())
        for _ in range(2 if step.plan.windowed else 1):
            if trainer.progress.position == len(step.plan):
                trainer.progress.position, step = 0, trainer.begin_epoch()
            with without_waiting(), Calls() as calls:
                trainer._update(step)
            found |= calls.counts.keys() & (RAISE | SORT)
            if calls.counts["uploads"] > 2:
                found.add("uploads")
    return found


@each("case", CASES)
def test_a_step_uploads_twice_at_most_and_neither_waits_nor_sorts(case):
    windows = [WINDOWS] if harness.experiment(*case).carries_state else []
    for strategy in ["batching=padded", "batching=packed", *windows]:
        assert faults(harness.experiment(*case, strategy)) == set(), strategy


@pytest.mark.parametrize("strategy", ["bucketed", "packed", "stateful"])
@pytest.mark.parametrize("model", ["lstm", "transformer", "causal conformer", "hybrid"])
def test_so_does_a_step_of_text_in_half_precision(model, strategy):
    case = "ptb", *BACKBONES[model], WIDE, f"batching={strategy}", "trainer.precision=bf16"
    assert faults(harness.experiment(*case)) == set()


@pytest.mark.parametrize("size", ["batching.max_tokens=12", "batching.tokens_per_step=12"])
@pytest.mark.parametrize("strategy", harness.options("batching"))
def test_so_does_every_strategy_with_the_corpus_on_the_host(strategy, size):
    size = size if strategy in ("chunked", "stateful") else size + "0"
    case = "tidigits", f"batching={strategy}", "batching.batch_size=null", size
    assert faults(harness.experiment(*case), resident=False) == set()


@pytest.mark.parametrize("case", [("ptb",), ("tidigits",), ("arrays", "model=lstm")], ids=str)
def test_a_recomputed_step_neither_waits_nor_sorts(case):
    assert faults(harness.experiment(*case, "trainer.recompute_window=3")) == {"uploads"}


def uploading(x):
    return x * torch.ones(1).pin_memory().to(x.device, non_blocking=True)


def with_fault(change):
    class Faulty(LSTM):
        def forward(self, x, lengths, state=None):
            return super().forward(change(x), lengths, state)

    experiment = harness.experiment("ptb", "batching=padded", "trainer.deterministic=false")
    return replace(experiment, backbone=partial(Faulty, hidden_size=8))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda x: uploading(uploading(x)), "uploads"),
        (lambda x: x.index_select(1, torch.arange(x.shape[1], device=x.device)), "index_add"),
        (
            lambda x: torch.nn.functional.pad(x, (1, 1), "reflect")[..., 2:],
            "reflection_pad1d_backward",
        ),
    ],
)
def test_planted_faults_are_caught(change, fault):
    assert faults(with_fault(change)) == {fault}


def test_a_planted_wait_is_caught():
    with pytest.raises(RuntimeError, match="synchronizing"):
        faults(with_fault(lambda x: x / x.max().item()))
