"""Callbacks: what they see, and that their state survives a kill."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from typing import ClassVar

import pytest
import torch

import seqexp
from seqexp.config.assembly import assemble
from seqexp.runs.code import code_of
from seqexp.training.run import run
from tests import harness
from tests.contracts.test_reproducibility import history, run_with_snapshots
from tests.contracts.test_scale import torchrun
from tests.training.test_planner import two_texts

pytestmark = pytest.mark.usefixtures("without_pictures")


class Lookahead(seqexp.Callback):
    """It has tensors and numbers as state, draws noise, and changes the weights in every hook."""

    def __init__(self, every: int = 3):
        self.every, self.pull, self.seen = every, 0.5, 0.0

    def on_start(self, run):
        run.model.head.output.bias += 0.01
        self.slow = [parameter.clone() for parameter in run.model.parameters()]

    def before_step(self, run):
        run.model.head.output.bias += 0.01 * torch.randn_like(run.model.head.output.bias)

    def after_step(self, run):
        if run.step == int(os.environ.get("KILL_AT", -1)):
            os.kill(os.getpid(), signal.SIGKILL)
        self.seen += (1 + run.rank) * torch.rand(()).item()
        seqexp.log_value("seen", self.seen)
        if run.step % self.every == 0:
            for slow, fast in zip(self.slow, run.model.parameters(), strict=True):
                fast.copy_(slow.lerp_(fast, self.pull))

    def on_validation(self, run, metrics):
        self.pull = 1 / (1 + metrics["loss"])
        seqexp.log_value("pull", self.pull)


class Watcher(seqexp.Callback):
    read_only = True
    calls: ClassVar[list] = []

    def on_start(self, run):
        self.calls.append(("start", run.step, run.refit))

    def before_step(self, run):
        self.calls.append(("before", run.step))

    def after_step(self, run):
        self.calls.append(("after", run.step, bool(run.model.head.output.bias.grad.any())))
        run.model.zero_grad()
        run.model.eval()

    def on_validation(self, run, metrics):
        self.calls.append(("valid", run.step, "perplexity" in metrics))

    def close(self):
        self.calls.append("close")


class Unsaveable(seqexp.Callback):
    def __init__(self):
        self.recent = deque()


class Aliasing(seqexp.Callback):
    def on_start(self, run):
        self.kept = {"weights": [parameter.data[0] for parameter in run.model.parameters()]}


def with_callback(kind, *case):
    callbacks = {"mine": {"_target_": f"{__name__}.{kind.__name__}"}}
    return assemble(harness.config(*case, "trainer.baselines=false") | {"callbacks": callbacks})


def test_the_hooks_come_in_order_and_a_careless_watcher_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(Watcher, "calls", [])
    case = "ptb", "trainer.max_steps=3", "trainer.validate_every=2"
    watched = run(with_callback(Watcher, *case), tmp_path / "watched")
    plain = run(harness.experiment(*case), tmp_path / "plain")
    assert watched["weights_sha256"] == plain["weights_sha256"]
    steps = [[("before", step), ("after", step + 1, True)] for step in range(3)]
    start, valid = ("start", 0, False), ("valid", 2, True)
    assert Watcher.calls == [start, *steps[0], *steps[1], valid, *steps[2], "close"]


def test_mixed_sources_muon_and_a_callback_resume_in_either_stage(tmp_path, monkeypatch):
    settings = ["optim=muon", "batching=stateful", "batching.batch_size=16", "trainer.refit=true"]
    settings += ["trainer.checkpoint_every=1", "trainer.log_every=3"]
    experiment = with_callback(Lookahead, *two_texts(), *settings)
    whole, snapshots = run_with_snapshots(experiment, tmp_path, monkeypatch)
    assert len(snapshots) >= whole["steps"] + whole["refit"]["steps"] >= 10
    assert {"seen", "pull", "loss/news"} <= {
        k for line in history(tmp_path / "whole") for k in line
    }
    for snapshot in snapshots[1::2]:
        resumed = run(experiment, snapshot)
        for key in ("weights_sha256", "valid", "test", "sources"):
            assert resumed[key] == whole[key]
        assert history(snapshot) == history(tmp_path / "whole")

    monkeypatch.setattr(Lookahead, "load_state_dict", lambda self, state: None)
    assert run(experiment, snapshots[0])["valid"] != whole["valid"]


def command_line(folder, *overrides):
    settings = "optim=muon", "trainer.checkpoint_every=4", "trainer.validate_every=6", *overrides
    callback = f"+callbacks.mine._target_={__name__}.Lookahead"
    return [*harness.arguments(*two_texts(), *settings), callback, f"hydra.run.dir={folder}"]


def assert_same_run(one, other):
    results = [json.loads((folder / "result.json").read_text()) for folder in (one, other)]
    for key in ("weights_sha256", "valid", "test"):
        assert results[0][key] == results[1][key]
    assert history(one) == history(other)


@pytest.mark.slow
def test_a_killed_run_with_muon_a_callback_and_mixed_sources_resumes_bit_for_bit(cli, tmp_path):
    assert cli(*command_line("whole")).code == 0
    command = [sys.executable, "-m", "seqexp", *command_line("killed")]
    environment = harness.subprocess_environment() | {"KILL_AT": "15"}
    killed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()

    assert "--trust" in cli("resume=killed").err
    resumed = cli("resume=killed", "--trust")
    assert "Resuming after step 12." in resumed.err
    assert_same_run(tmp_path / "killed", tmp_path / "whole")
    assert cli("evaluate", "killed").code == 0


@pytest.mark.slow
def test_each_process_resumes_with_its_own_state(tmp_path):
    torchrun(2, command_line("whole", "trainer.max_steps=12"), tmp_path)
    torchrun(2, command_line("parts", "trainer.max_steps=6"), tmp_path)
    torchrun(2, command_line("parts", "trainer.max_steps=12"), tmp_path)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.parametrize(
    ("kind", "message"),
    [(Unsaveable, r"mine has recent \(deque\)"), (Aliasing, "keeps the model's own weights")],
)
def test_a_state_that_cannot_be_restored_is_refused_before_any_step(kind, message, tmp_path):
    with pytest.raises(seqexp.SeqexpError, match=message):
        run(with_callback(kind, "ptb"), tmp_path)
    assert not history(tmp_path)


def test_only_a_callback_that_may_change_weights_counts_as_the_runs_code():
    assert code_of(with_callback(Lookahead, "ptb").config).parts
    assert not code_of(with_callback(Watcher, "ptb").config).parts


def test_the_profiler_records_its_steps_and_changes_no_weight(tmp_path):
    arguments = harness.arguments("ptb", "trainer.baselines=false")
    chosen = "callbacks=profiler", "callbacks.profiler.skip=4", "callbacks.profiler.steps=3"
    profiled = seqexp.fit(*arguments, *chosen, run_dir=tmp_path / "profiled").result
    plain = run(harness.experiment("ptb"), tmp_path / "plain")
    assert profiled["weights_sha256"] == plain["weights_sha256"]
    folder = tmp_path / "profiled" / "profile"
    assert "aten::" in (folder / "table.txt").read_text()
    names = [
        event["name"] for event in json.loads((folder / "trace.json").read_text())["traceEvents"]
    ]
    # The first epoch's validation lies among these steps.
    assert names.count("aten::embedding") == 3
