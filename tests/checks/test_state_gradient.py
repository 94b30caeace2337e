"""The gradient through the state: faults are found and named, and sound models raise no alarm."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from seqexp.checks.task import check_task
from seqexp.config.assembly import assemble
from seqexp.data.cache import prepare
from seqexp.models import recurrent, sequences
from seqexp.models.kernels import scan, scan_plain
from seqexp.models.trials import perturb
from seqexp.tasks.encoders.symbols import SymbolEncoder
from seqexp.tasks.probe import Probe
from seqexp.training.device import Machine
from seqexp.training.evaluation import presented
from seqexp.training.quick_check import check_users_parts, state_gradient_fault
from tests import harness
from tests.checks import gallery, gradient_gallery
from tests.checks.gradient_gallery import RETURNED, DetachesWhatItReturns
from tests.models.kernel_tools import interpret, needs_triton

CLAIM = "the gradient through the state equals the whole one"
CARRYING = [kind for kind in gallery.SOUND if kind.carries_state]


def name(value):
    return getattr(value, "__name__", "")


def with_backbone(kind, *case):
    return replace(harness.experiment(*case), backbone=partial(kind))


def measured(experiment):
    """On joined text, which is long enough for every window."""
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    perturb(task)
    corpus = data.splits["train"].joined(1)
    assert corpus.lengths.min() > 140
    return Probe(task).state_gradient(corpus)


def run_of(experiment):
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    return experiment, presented(data, task.objective), task, Machine()


@pytest.mark.parametrize(("kind", "cause"), gradient_gallery.FAULTY.items(), ids=name)
def test_a_fault_is_found_and_its_cause_named(kind, cause):
    gap, found = measured(with_backbone(kind, "ptb"))
    assert gap > 0.01
    assert cause in found


@pytest.mark.parametrize("kind", [*gradient_gallery.SOUND, *CARRYING], ids=name)
def test_a_sound_model_raises_no_alarm(kind):
    assert measured(with_backbone(kind, "ptb")) == (0, "")
    assert state_gradient_fault(*run_of(with_backbone(kind, "tidigits"))) is None


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["numba", "plain"])
@pytest.mark.parametrize(
    "model",
    [*harness.options("model"), "transformer model.context=null", "conformer model.causal=true"],
)
def test_built_in_backbones_pass_with_each_kernel(model, kernels, monkeypatch):
    experiment = harness.experiment("tidigits", *f"model={model}".split())
    if not experiment.carries_state:
        pytest.skip("It carries no state.")
    if kernels == "plain":
        monkeypatch.setattr(scan, "kernels_for", lambda *_: scan_plain)
        for module in (recurrent, sequences):
            monkeypatch.setattr(module, "cpu_kernels_accept", lambda *_: False)
    else:
        monkeypatch.setattr(recurrent, "_ragged_is_faster", lambda *_: True)
    assert measured(replace(harness.experiment("ptb"), backbone=experiment.backbone)) == (0, "")


@pytest.mark.parametrize("seed", range(4))
def test_rounding_in_half_precision_is_no_fault(seed):
    experiment = with_backbone(gradient_gallery.HalfPrecisionInside, "ptb", f"seed={seed}")
    assert measured(experiment) == (0, "")


@pytest.mark.slow
@needs_triton
def test_the_triton_scan_passes_in_its_interpreter(tmp_path):
    program = f"""
from pathlib import Path
from tests.checks.test_state_gradient import harness, measured
harness.SCRATCH = Path({str(tmp_path)!r})
scan_triton._TOKENS = 4  # The interpreter scans a tile entry by entry.
assert measured(harness.experiment("ptb", "model=mingru", "model.num_layers=1")) == (0, "")
"""
    interpret("scan", program)


class Summing(SymbolEncoder):
    def forward(self, batch, state):
        x = super().forward(batch, None)[0].cumsum(dim=1)
        x = x if state is None else x + state[:, None]
        return x.tanh(), batch.lengths, self.keep(x[:, -1])

    def keep(self, state):
        return state


class SummingAndDetaching(Summing):
    def keep(self, state):
        return state.detach()


def test_an_encoders_state_is_tested_too():
    def fault(kind):
        config = harness.config("ptb") | {"encoder": {"_target_": f"{__name__}.{kind.__name__}"}}
        return state_gradient_fault(*run_of(assemble(config)))

    assert fault(Summing) is None
    assert "SummingAndDetaching has no exact gradient" in fault(SummingAndDetaching)


def test_a_run_learns_the_cause_and_is_left_as_it_was():
    experiment, data, task, machine = run_of(with_backbone(DetachesWhatItReturns, "tidigits"))
    weights, generator = [each.clone() for each in task.parameters()], torch.get_rng_state()
    assert RETURNED in state_gradient_fault(experiment, data, task, machine)
    assert all(map(torch.equal, weights, task.parameters()))
    assert all(each.grad is None for each in task.parameters())
    assert torch.get_rng_state().equal(generator)


@pytest.mark.parametrize("strategy", ["padded", "chunked", "stateful"])
def test_a_detached_state_still_trains_and_fails_check_unless_truncated(strategy):
    run = run_of(with_backbone(DetachesWhatItReturns, "tidigits", f"batching={strategy}"))
    check_users_parts(*run)
    experiment, data, *_ = run
    (finding,) = (
        f for f in check_task(experiment, data.codec, data.splits["train"]) if not f.holds
    )
    assert (finding.claim, finding.needed) == (CLAIM, strategy == "padded")
