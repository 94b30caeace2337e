"""A step that is divided along time has the gradient and the scores of the undivided one."""

import numpy as np
import pytest
import torch

from seqexp.data.cache import prepare
from seqexp.models.trials import perturb
from seqexp.training.device import Machine
from seqexp.training.division import Division
from seqexp.training.evaluation import presented, score
from seqexp.training.steps import make_step
from tests import harness

CAUSAL = [
    *(
        [f"model={name}"]
        for name in harness.options("model")
        if name[:2] != "bi" and name not in ("conformer", "cnn", "rocket")
    ),
    ["model=transformer", "model.context=null"],
    ["model=conformer", "model.causal=true"],
]


def built(*case):
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    perturb(task)
    return experiment, presented(data, task.objective).splits["train"], task


def outcome(task, corpus, plan, division, machine=None, steps=1):
    step = make_step(task.train(), corpus, plan, machine or Machine(), 3, 1, division=division)
    task.zero_grad()
    torch.manual_seed(0)
    losses = [step.backward(part) for i in range(steps) for part in step.loader.parts(plan[i])]
    gradient = [torch.zeros_like(p) if p.grad is None else p.grad for p in task.parameters()]
    loss = sum(float(each.values.sum()) for each in losses)
    return torch.cat([g.flatten() for g in gradient]), loss, sum(int(e.targets) for e in losses)


@harness.each_case()
@pytest.mark.parametrize("strategy", ["packed"])
def test_cases(case, strategy):
    experiment, corpus, task = built(*case, f"batching={strategy}")
    if not task.carries_state:
        pytest.skip()
    plan = experiment.strategy.plan(corpus.lengths)
    a, b = (outcome(task, corpus, plan, d) for d in (Division(), Division(4)))
    assert (a[0] - b[0]).norm() < 1e-5 * a[0].norm()
    assert a[1:] == pytest.approx(b[1:], rel=1e-5)
    s, t = (
        score(task, corpus, experiment.strategy, m)
        for m in (Machine(), Machine(recompute_window=4, memory=10**8))
    )
    np.testing.assert_allclose(s["loss"], t["loss"], rtol=1e-4, atol=1e-5)
