"""Promise 5: accumulation, recomputation and the number of processes change no result."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.models.tape import Tape
from seqexp.models.trials import gradients, perturb
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.device import Machine
from seqexp.training.division import Division
from seqexp.training.evaluation import presented, score
from seqexp.training.run import run
from seqexp.training.steps import make_step
from seqexp.training.steps.token import TokenStep
from tests import harness

STRATEGIES = harness.options("batching")

# Two rows leave the third process without any, and SGD, unlike Adam, shows a wrong weighting.
SETTINGS = ["optim=sgd", "optim.lr=0.1", "optim.clip=null", "trainer.max_steps=20"]
SWEEP = ["batching=" + ",".join(STRATEGIES), "trainer.epochs=4", *SETTINGS]
DATASETS = {"tidigits": "batching.batch_size=5", "ptb": "batching.batch_size=2"}


def alone(folder, dataset, strategy, *overrides):
    case = [DATASETS[dataset], *SWEEP, f"batching={strategy}", *overrides]
    run(harness.experiment(dataset, *case), folder)
    return outcome(folder)


def outcome(folder):
    result = json.loads((folder / "result.json").read_text())
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert (result["status"], result["steps"]) == ("finished", 20)
    losses = [result["test"]["loss"], result["test"]["targets"], lines[-1]["loss"]]
    return torch.tensor(losses), Checkpoints(folder).load_last()["weights"]


def agree(one, other):
    torch.testing.assert_close(one, other, rtol=1e-4, atol=1e-5)


def torchrun(processes, arguments, folder):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, *local, f"--nproc-per-node={processes}", "-m", "seqexp", *arguments]
    environment = harness.subprocess_environment() | {"GLOO_SOCKET_IFNAME": harness.LOOPBACK}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("dataset", DATASETS)
def test_accumulation(dataset, strategy, tmp_path):
    parts = alone(tmp_path / "parts", dataset, strategy, "trainer.accumulate=4")
    agree(parts, alone(tmp_path / "whole", dataset, strategy))


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("name", harness.SCHEMES)
def test_accumulation_under_every_scheme(name, tmp_path):
    case = "ptb", *harness.scheme(name), "trainer.epochs=20"
    parts = alone(tmp_path / "parts", *case, "trainer.accumulate=3")
    agree(parts, alone(tmp_path / "whole", *case))


@pytest.mark.slow
@pytest.mark.parametrize(("processes", "dataset"), [(2, "tidigits"), (3, "ptb")])
def test_processes(processes, dataset, tmp_path):
    arguments = harness.arguments(dataset, DATASETS[dataset], *SWEEP, "hydra.sweep.dir=sweep")
    torchrun(processes, ["--multirun", *arguments], tmp_path)
    for strategy in STRATEGIES:
        (job,) = (tmp_path / "sweep").glob(f"*-{strategy}-*")
        assert json.loads((job / "environment.json").read_text())["processes"] == processes
        agree(outcome(job), alone(tmp_path / strategy, dataset, strategy))


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_refit(processes, tmp_path):
    case = ["ptb", *SETTINGS, "batching=stateful", "trainer.refit=true"]
    assert run(harness.experiment(*case), tmp_path / "whole")["refit"]["steps"] > 1
    if processes == 1:
        run(harness.experiment(*case, "trainer.accumulate=4"), tmp_path / "parts")
    else:
        torchrun(processes, harness.arguments(*case, "hydra.run.dir=parts"), tmp_path)
    agree(*(Checkpoints(tmp_path / name).load_best()["weights"] for name in ("parts", "whole")))


@pytest.mark.slow
def test_a_run_resumes_on_another_number_of_processes(tmp_path):
    """Each stop falls where lanes hold state and pending gradients."""
    case = ["tidigits", DATASETS["tidigits"], *SWEEP, "batching=stateful"]
    run(harness.experiment(*case, "trainer.max_steps=3"), tmp_path / "run")
    torchrun(2, [f"resume={tmp_path / 'run'}", "trainer.max_steps=7"], tmp_path)
    assert all(share["pending"] for share in Checkpoints(tmp_path / "run").load_last()["lanes"])
    agree(
        alone(tmp_path / "run", "tidigits", "stateful"),
        alone(tmp_path / "whole", "tidigits", "stateful"),
    )


def test_a_mean_of_means_is_caught(tmp_path, monkeypatch):
    backward = TokenStep.backward

    def mean_of_means(self, rows: Rows, scale=1.0):
        self.weight = 1 / rows.lengths.sum()
        return backward(self, rows, scale)

    monkeypatch.setattr(TokenStep, "backward", mean_of_means)
    parts = alone(tmp_path / "parts", "ptb", "padded", "trainer.accumulate=2")
    whole = alone(tmp_path / "whole", "ptb", "padded")
    with pytest.raises(AssertionError):
        agree(parts, whole)


def built(experiment):
    """A model that is no longer as it was initialised, and its training split."""
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    perturb(task)
    return task.train(), presented(data, task.objective).splits["train"]


def first_steps(task, corpus, plan, division, machine=None, count=2, **options):
    """Their summed gradient, loss and targets."""
    step = make_step(task.train(), corpus, plan, machine or Machine(), division=division, **options)
    task.zero_grad()
    parts = [part for rows in islice(plan, count) for part in step.loader.parts(rows)]
    losses = [step.backward(part) for part in parts]
    gradient = torch.cat([each.flatten() for each in gradients(task.parameters())])
    sums = [(float(each.values.sum()), int(each.targets)) for each in losses]
    return gradient, np.sum(sums, axis=0)


def assert_same_step(experiment, division, tolerance=1e-5):
    task, corpus = built(experiment)
    plan, options = experiment.strategy.plan(corpus.lengths), experiment.trainer
    machine = Machine(precision=options.precision)
    assert plan.widths[:2].max() > division.window
    (whole, sums), (divided, divided_sums) = (
        first_steps(task, corpus, plan, each, machine, state_passing=options.state_passing)
        for each in (Division(), division)
    )
    assert (divided - whole).norm() < tolerance * whole.norm()
    np.testing.assert_allclose(divided_sums, sums, rtol=tolerance)

    limited = replace(machine, recompute_window=division.window, memory=10**8)
    losses = (score(task, corpus, experiment.strategy, each)["loss"] for each in (limited, machine))
    np.testing.assert_allclose(*losses, rtol=10 * tolerance, atol=tolerance)


MODELS = {name: (f"model={name}",) for name in harness.options("model")} | {
    # Normalising a key of only two features magnifies float32's own rounding to about 1e-5.
    "deltanet": ("model=deltanet", "model.heads=2"),
    "full-attention": ("model=transformer", "model.context=null"),
    "causal-conformer": ("model=conformer", "model.causal=true"),
}
CASES = harness.cases() | {
    f"{dataset}-{name}": (dataset, *model)
    for dataset in ("tidigits", "tagged")
    for name, model in MODELS.items()
}


@harness.each_case(CASES)
@pytest.mark.parametrize("strategy", ["padded", "packed", "bucketed"])
def test_recomputation_gives_the_gradient_of_whole_sequences(case, strategy):
    experiment = harness.experiment(*case, f"batching={strategy}", "batching.batch_size=8")
    if not experiment.carries_state:
        pytest.skip("this model needs whole sequences")
    assert_same_step(experiment, Division(2))


def test_a_truncated_gradient_is_caught(monkeypatch):
    monkeypatch.setattr(Tape, "later_loss", lambda *_: 0.0)
    with pytest.raises(AssertionError):
        assert_same_step(harness.experiment("ptb"), Division(2))


@pytest.mark.slow
@pytest.mark.parametrize("dataset", DATASETS)
def test_recomputation_and_a_memory_limit_in_several_processes(dataset, tmp_path):
    case = dataset, DATASETS[dataset], *SWEEP, "batching=packed"
    divided = "trainer.recompute_window=3", "trainer.memory=200kB", "hydra.run.dir=run"
    torchrun(3, harness.arguments(*case, *divided), tmp_path)
    agree(outcome(tmp_path / "run"), alone(tmp_path / "whole", dataset, "packed"))
