import copy

import pytest
import torch

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.models.mingru import MinGRU
from seqexp.training.device import Machine
from seqexp.training.muon import orthogonalised
from seqexp.training.optim import Muon, Updater
from tests import harness


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_an_update_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-3
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    values = u.T @ orthogonalised(matrix) @ v.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert values.diag().min() > 0.65 and values.diag().max() < 1.25


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="PyTorch has Muon from 2.9 on.")
def test_it_steps_as_pytorchs_muon_and_adamw_do():
    torch.manual_seed(0)
    ours = MinGRU(6, 8, num_layers=1)
    start, theirs = copy.deepcopy(ours), copy.deepcopy(ours)
    updater = Updater(ours, Muon(lr=0.1, clip=None, weight_decay=0.3), Machine())
    matrices = [p for p in theirs.parameters() if p.ndim == 2]
    others = [
        {"params": p, "weight_decay": 0.3 * (p.ndim > 1)}
        for p in theirs.parameters()
        if p.ndim != 2
    ]
    references = (
        torch.optim.Muon(matrices, 0.1, weight_decay=0.3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, 0.1, (0.9, 0.99)),
    )
    for _ in range(4):
        updater.gradient.normal_()
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            b.grad = a.grad.clone()
        updater.step(0.1)
        for optimiser in references:
            optimiser.step()
    for a, b, first in zip(*(m.parameters() for m in (ours, theirs, start)), strict=True):
        # PyTorch's iterations are in bfloat16.
        assert (a - b).norm() < (0.03 if a.ndim == 2 else 1e-5) * (b - first).norm()


def test_only_the_backbones_matrices_take_muon():
    experiment = harness.experiment("ptb", "model=mingru", "model.num_layers=1", "optim=muon")
    task = experiment.build_task(prepare(experiment.reader).codec)
    names = {parameter: name for name, parameter in task.named_parameters()}
    chosen = {names[p] for g in experiment.optim.grouped(task) if g["muon"] for p in g["params"]}
    layers = "mixer.project", "mixer.merge", "feed_forward.1", "feed_forward.3"
    assert chosen == {"backbone.embed.weight", *(f"backbone.blocks.0.{n}.weight" for n in layers)}
    with pytest.raises(SeqexpError, match="no matrix for Muon"):
        Updater(task.head, experiment.optim, Machine())


def test_a_step_that_loss_scaling_skips_changes_nothing():
    model = MinGRU(6, 8, num_layers=1)
    updater = Updater(model, Muon(lr=0.1), Machine(precision="fp16"))

    def state_after(first):
        updater.begin()
        updater.gradient.normal_()[0] = first
        updater.step(0.1)
        return copy.deepcopy([model.state_dict(), updater.state_dict()["optimiser"]])

    before = state_after(1.0)
    torch.testing.assert_close(state_after(torch.inf), before, atol=0, rtol=0)
    assert not state_after(1.0)[0]["embed.weight"].equal(before[0]["embed.weight"])
