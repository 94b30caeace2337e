"""Promise 3: the same config and seed give the same weights, also across a resume."""

import shutil
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch

from seqexp.batching import strategy as strategy_module
from seqexp.data.cache import prepare
from seqexp.runs.checkpoints import Checkpoints, weights_sha256
from seqexp.runs.directory import RunDirectory
from seqexp.training.run import run
from seqexp.training.steps.token import TokenStep
from seqexp.training.trainer import Trainer
from tests import harness

STRATEGIES = harness.options("batching")


def history(folder):
    lines = RunDirectory(folder).read_lines(folder / "metrics.jsonl")
    return [{key: value for key, value in line.items() if key != "seconds"} for line in lines]


def run_with_snapshots(experiment, folder, monkeypatch):
    """The result, and copies of the directory as a kill would leave it just before each save."""
    save, snapshots = Checkpoints.save_last, []

    def copy_then_save(self, content):
        if self.last.exists():
            snapshots.append(shutil.copytree(folder / "whole", folder / str(len(snapshots))))
        save(self, content)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save_last", copy_then_save)
        return run(experiment, folder / "whole"), snapshots


@pytest.mark.slow
@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("strategy", ["bucketed", "stateful"])
@harness.each_case()
def test_same_seed_same_weights_whatever_ran_before(case, strategy, tmp_path):
    experiment = harness.experiment(*case, f"batching={strategy}", "trainer.epochs=1")

    def until(steps, folder):
        torch.manual_seed(steps)
        np.random.seed(steps)
        trainer = replace(experiment.trainer, max_steps=steps)
        config = experiment.config | {
            "trainer": experiment.config["trainer"] | {"max_steps": steps}
        }
        return run(replace(experiment, trainer=trainer, config=config), folder)["weights_sha256"]

    straight = until(4, tmp_path / "straight")
    assert until(2, tmp_path / "resumed") != straight
    assert until(4, tmp_path / "resumed") == straight


def test_each_seed_is_its_own_and_zero_is_one_of_them(tmp_path):
    seeds = [0, 0, 1]
    runs = [
        run(harness.experiment("ptb", f"seed={s}"), tmp_path / str(i)) for i, s in enumerate(seeds)
    ]
    assert runs[0]["weights_sha256"] == runs[1]["weights_sha256"] != runs[2]["weights_sha256"]


def test_the_trainer_draws_new_batches_for_each_epoch_and_seed(tmp_path, monkeypatch):
    backward, orders = TokenStep.backward, defaultdict(list)

    def watched(self, rows, scale=1.0):
        orders[self.loader.seed, self.loader.epoch] += rows.sequence.tolist()
        return backward(self, rows, scale)

    monkeypatch.setattr(TokenStep, "backward", watched)
    for seed in (0, 1):
        run(harness.experiment("ptb", f"seed={seed}"), tmp_path / str(seed))
    assert len(set(map(tuple, orders.values()))) == 4


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_trial_step_leaves_no_trace_in_the_weights(strategy, tmp_path, monkeypatch):
    experiment = harness.experiment("tidigits", f"batching={strategy}")
    tried = run(experiment, tmp_path / "tried")
    monkeypatch.setattr(Trainer, "_warm_up", lambda self: None)
    assert run(experiment, tmp_path / "untried")["weights_sha256"] == tried["weights_sha256"]


def test_first_weights_do_not_depend_on_the_strategy():
    experiments = [harness.experiment("ptb", f"batching={name}") for name in STRATEGIES]
    codec = prepare(experiments[0].reader).codec
    assert len({weights_sha256(e.build_task(codec).state_dict()) for e in experiments}) == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("dataset", ["tidigits", "ptb"])
def test_resume_from_every_step(dataset, strategy, tmp_path, monkeypatch):
    experiment = harness.experiment(
        dataset,
        f"batching={strategy}",
        "batching.batch_size=11",
        "trainer.checkpoint_every=1",
        "trainer.log_every=3",
    )
    whole, snapshots = run_with_snapshots(experiment, tmp_path, monkeypatch)
    assert len(snapshots) > whole["steps"] >= 4

    monkeypatch.setattr(Checkpoints, "save_last", lambda self, content: None)
    for snapshot in snapshots:
        resumed = run(experiment, snapshot)
        for key in ("weights_sha256", "steps", "padding", "valid", "test"):
            assert resumed[key] == whole[key]
        assert history(snapshot) == history(tmp_path / "whole")


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("name", harness.SCHEMES)
def test_every_scheme_resumes(name, tmp_path, monkeypatch):
    strategy, *settings = harness.scheme(name)
    settings += ["trainer.checkpoint_every=3", "trainer.baselines=false"]
    experiment = harness.experiment("ptb", f"batching={strategy}", *settings)
    whole, snapshots = run_with_snapshots(experiment, tmp_path, monkeypatch)
    for snapshot in snapshots[0], snapshots[-2]:
        assert run(experiment, snapshot)["weights_sha256"] == whole["weights_sha256"]


@pytest.mark.usefixtures("without_pictures")
def test_a_refit_resumes_from_every_step(tmp_path, monkeypatch):
    settings = ["batching.batch_size=16", "trainer.checkpoint_every=1", "trainer.epochs=1"]
    settings.append("trainer.baselines=false")
    experiment = harness.experiment("tidigits", "trainer.refit=true", *settings)
    whole, snapshots = run_with_snapshots(experiment, tmp_path, monkeypatch)
    assert len(snapshots) >= whole["steps"] + whole["refit"]["steps"] >= 4
    for snapshot in snapshots:
        resumed = run(experiment, snapshot)
        for key in ("weights_sha256", "valid", "test"):
            assert resumed[key] == whole[key]


def test_a_resume_that_forgets_the_lanes_is_caught(tmp_path, monkeypatch):
    experiment = harness.experiment("ptb", "batching=stateful", "trainer.checkpoint_every=4")
    whole, snapshots = run_with_snapshots(experiment, tmp_path, monkeypatch)
    monkeypatch.setattr(TokenStep, "load_state_dict", lambda self, shares: None)
    assert run(experiment, snapshots[0])["weights_sha256"] != whole["weights_sha256"]


def test_an_unseeded_shuffle_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(strategy_module, "generator", lambda *parts: np.random.default_rng())
    first, second = (run(harness.experiment("ptb"), tmp_path / name) for name in "ab")
    assert first["weights_sha256"] != second["weights_sha256"]
