"""What a step asks of a GPU, for every dataset, task and backbone. It is counted on the meta
device, where a wait for the device raises an error."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.operations import count
from seqexp.models.lstm import LSTM
from tests import harness

CASES = harness.cases() | {
    f"{dataset}-{model}": (dataset, f"model={model}")
    for dataset in ("tidigits", "documents")
    for model in harness.options("model")
}
WHOLE, WINDOWS = "batching=padded", "batching=stateful"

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


def faults(experiment, room=1e12):
    steps = count(experiment, 3, room)
    used = {name.rstrip("_") for step in steps for name in step.operations}
    return used & (RAISE | SORT) | {"uploads" for step in steps if step.uploads > 2}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [WHOLE, "batching=packed", WINDOWS])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_step_uploads_twice_at_most_and_neither_waits_nor_sorts(case, strategy):
    if strategy == WINDOWS and not harness.experiment(*case).carries_state:
        pytest.skip("this model needs whole sequences")
    assert faults(harness.experiment(*case, strategy)) == set()


@pytest.mark.parametrize("size", ["batching.max_tokens=12", "batching.tokens_per_step=12"])
@pytest.mark.parametrize("strategy", harness.options("batching"))
def test_so_does_every_strategy_with_the_corpus_on_the_host(strategy, size):
    size = size if strategy in ("chunked", "stateful") else size + "0"
    case = "tidigits", f"batching={strategy}", "batching.batch_size=null", size
    assert faults(harness.experiment(*case), room=0) == set()


def test_a_stateful_speech_step_takes_150_operations_at_most_for_any_number_of_rows():
    def totals(rows):
        experiment = harness.experiment("tidigits", WINDOWS, f"batching.batch_size={rows}")
        # The first step also makes the optimiser's state.
        return [step.operations.total() for step in count(experiment, 12)[1:]]

    assert all(100 < max(totals(rows)) <= 150 for rows in (2, 4, 8))


def uploading(x):
    return x * torch.from_numpy(np.ones(1, np.float32)).to(x.device) * x.new_tensor([1.0])


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda x: uploading(uploading(x)), "uploads"),
        (lambda x: x.index_select(1, torch.arange(x.shape[1], device=x.device)), "index_add"),
        (
            lambda x: torch.nn.functional.pad(x, (1, 1), "reflect")[..., 2:],
            "reflection_pad1d_backward",
        ),
        (lambda x: x / x.max().item(), "a wait"),
    ],
)
def test_planted_faults_are_caught(change, fault):
    class Faulty(LSTM):
        def forward(self, x, lengths, state=None):
            return super().forward(change(x), lengths, state)

    experiment = replace(harness.experiment("ptb"), backbone=partial(Faulty, hidden_size=8))
    if fault == "a wait":
        with pytest.raises(RuntimeError, match="meta"):
            faults(experiment)
    else:
        assert faults(experiment) == {fault}


@pytest.mark.parametrize("case", [("ptb",), ("tidigits",), ("arrays", "model=lstm")], ids=str)
def test_a_recomputed_step_neither_waits_nor_sorts(case):
    assert faults(harness.experiment(*case, "trainer.recompute_window=3")) == {"uploads"}
