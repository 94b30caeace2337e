import json
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from seqexp.config import jobs
from seqexp.training.run import run
from tests import harness

STRATEGIES = harness.options("batching")
TELLS_ITS_PROCESS = """
import os, pathlib
from seqexp.models.lstm import LSTM

class Telling(LSTM):
    pathlib.Path("pid").write_text(str(os.getpid()))
"""


def results(folder):
    return {p.parent.name: json.loads(p.read_text()) for p in folder.glob("*/result.json")}


def start(arguments, folder):
    command = [sys.executable, "-m", "seqexp", *arguments]
    with (folder / "console.txt").open("ab") as console:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=harness.subprocess_environment(),
            stdout=console,
            stderr=console,
        )


def wait_for_step(process, folder, pattern, step):
    """Returns once a job that matches `pattern` has logged `step`."""
    while not any(
        len(p.read_bytes().splitlines()) >= step for p in folder.glob(f"{pattern}/metrics.jsonl")
    ):
        assert process.poll() is None, (folder / "console.txt").read_text()
        time.sleep(0.002)


def test_a_refused_job_says_why_and_the_rest_go_on(cli, tmp_path, monkeypatch):
    returned, job = [], jobs.sweep_job
    monkeypatch.setattr(jobs, "sweep_job", lambda *a: returned.append(job(*a)) or returned[-1])
    sweep = ["model=bilstm,lstm", "batching=stateful", "hydra.sweep.dir=sweep"]
    code, out, err = cli("-m", *harness.arguments("tidigits", *sweep))
    refused, finished = (result for _, result in sorted(results(tmp_path / "sweep").items()))

    assert (code, refused["status"], finished["status"]) == (1, "failed", "finished")
    assert "cannot carry state" in refused["error"]
    assert "1 of 2 jobs did not finish" in err
    assert returned[0] == math.inf
    assert returned[1] == finished["valid"]["wer"]
    assert "wer" in out
    assert list((tmp_path / "sweep" / "report").glob("*.html"))


@pytest.mark.slow
def test_a_sweep_that_is_killed_in_every_job_ends_as_if_it_never_was(tmp_path):
    settings = ["trainer.checkpoint_every=1", "trainer.log_every=1", "trainer.epochs=5"]
    sweep = ["batching=" + ",".join(STRATEGIES), "hydra.sweep.dir=sweep"]
    arguments = ["-m", *harness.arguments("tidigits", *settings, *sweep)]
    for strategy in STRATEGIES:
        process = start(arguments, tmp_path)
        wait_for_step(process, tmp_path, f"sweep/*-{strategy}-*", 5)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert start(arguments, tmp_path).wait() == 0
    logs = [path.read_text() for path in tmp_path.glob("sweep/*/train.log")]
    assert [log.count("Resuming after step") for log in logs] == [1] * len(STRATEGIES)

    for name, result in results(tmp_path / "sweep").items():
        experiment = harness.experiment(
            "tidigits", "trainer.epochs=5", f"batching={name.split('-')[1]}"
        )
        alone = run(experiment, tmp_path / name)
        assert (result["weights_sha256"], result["test"]) == (
            alone["weights_sha256"],
            alone["test"],
        )
        lines = (tmp_path / "sweep" / name / "metrics.jsonl").read_text().splitlines()
        steps = [(line["split"], line["step"]) for line in map(json.loads, lines)]
        assert len(steps) == len(set(steps))


@pytest.mark.slow
def test_sigterm_saves_and_ends_the_sweep_with_its_own_code(tmp_path):
    settings = ["trainer.log_every=1", "trainer.epochs=999", "trainer.patience=null"]
    process = start(
        ["-m", *harness.arguments("ptb", *settings, "seed=0,1", "hydra.sweep.dir=s")], tmp_path
    )
    wait_for_step(process, tmp_path, "s/*", 2)
    process.terminate()
    assert process.wait() == 75
    assert [result["interrupted_by"] for result in results(tmp_path / "s").values()] == ["SIGTERM"]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers_share_a_new_cache_and_give_the_same_weights(launcher, tmp_path, monkeypatch):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.split('_')[0]}_launcher")
    expected = run(harness.experiment("ptb", "seed=1"), tmp_path / "alone")["weights_sha256"]
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    sweep = ["seed=0,1", f"hydra/launcher={launcher}", "hydra.sweep.dir=s", "trainer.threads=1"]
    code = start(["-m", *harness.arguments("ptb", *sweep)], tmp_path).wait()
    assert code == 0, (tmp_path / "console.txt").read_text()
    weights = [result["weights_sha256"] for _, result in sorted(results(tmp_path / "s").items())]
    assert weights[0] != weights[1] == expected
    assert len(list((tmp_path / "cache").glob("*.h5"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [("job", signal.SIGTERM, 75), ("job", signal.SIGKILL, 1), ("driver", signal.SIGTERM, 75)],
)
def test_under_submitit_a_signal_ends_in_a_report(victim, number, code, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    (tmp_path / "mine.py").write_text(TELLS_ITS_PROCESS)
    settings = ["trainer.log_every=1", "trainer.epochs=9999", "trainer.patience=null"]
    sweep = ["hydra/launcher=submitit_local", "hydra.sweep.dir=s", "model._target_=mine.Telling"]
    process = start(["-m", *harness.arguments("ptb", *settings, *sweep)], tmp_path)
    wait_for_step(process, tmp_path, "s/*", 2)
    job = int((tmp_path / "pid").read_text())
    os.kill(job if victim == "job" else process.pid, number)
    try:
        assert process.wait() == code
    finally:
        with suppress(ProcessLookupError):
            os.kill(job, signal.SIGKILL)
    console = (tmp_path / "console.txt").read_text()
    assert "Traceback" not in console
    assert "Repeat with hydra.sweep.dir=s" in console
    assert (tmp_path / "s" / "report" / "index.html").exists()


@pytest.mark.slow
def test_under_joblib_a_signal_lets_the_running_jobs_save_and_starts_no_more(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    settings = ["trainer.log_every=1", "trainer.epochs=9999", "trainer.patience=null"]
    sweep = ["seed=0,1,2", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=s"]
    process = start(["-m", *harness.arguments("ptb", *settings, *sweep)], tmp_path)
    for seed in (0, 1):
        wait_for_step(process, tmp_path, f"s/*seed{seed}*", 2)
    process.terminate()
    assert process.wait() == 75
    assert [r["interrupted_by"] for r in results(tmp_path / "s").values()] == ["SIGTERM"] * 2
    assert "3 of 3 jobs did not finish" in (tmp_path / "console.txt").read_text()


@pytest.mark.slow
def test_the_first_commands_baseline_stays_when_an_arm_is_added(tmp_path):
    for models in ("qrnn,gru", "lstm,gru,qrnn"):
        sweep = [f"model={models}", "trainer.max_steps=1", "hydra.sweep.dir=s"]
        assert start(["-m", *harness.arguments("ptb", *sweep)], tmp_path).wait() == 0
    arms = (tmp_path / "s/report/tables.md").read_text()
    assert arms.index("| qrnn") < arms.index("| gru") < arms.index("| lstm")


WARNS = """
import logging
from seqexp.models.lstm import LSTM

class Warning(LSTM):
    def train(self, mode=True):
        logging.getLogger("seqexp.mine").warning("Mind the gap.")
        return super().train(mode)
"""


@pytest.mark.usefixtures("without_pictures")
def test_a_sweep_prints_a_line_for_each_job_and_each_warning_once(cli, tmp_path):
    (tmp_path / "warns.py").write_text(WARNS)
    sweep = "optim.clip=0.5,null", "seed=0,1", "model._target_=warns.Warning", "hydra.sweep.dir=s"
    code, out, err = cli("-m", *harness.arguments("ptb", *sweep))
    jobs = [f"optim.clip={clip} seed={seed}" for clip in ("0.5", "null") for seed in (0, 1)]
    assert (code, "HYDRA" in out) == (0, False)
    assert [line.partition(": valid")[0] for line in err.splitlines()] == [
        "Running 4 jobs in s.",
        "batching.window is unused under batching=packed.",
        "warning: Mind the gap.",
        *(f"[{number}/4] {job}" for number, job in enumerate(jobs, 1)),
    ]
    (folder,) = tmp_path.glob("s/ptb-packed-lstm-clip_null-seed1-*")
    log = (folder / "train.log").read_text()
    assert "Mind the gap." in log and "epoch 2/2" in log

    lines = cli("runs", "s").out.splitlines()[2:]
    assert [line.split(maxsplit=5)[5] for line in lines] == jobs
    result = results(tmp_path / "s")[folder.name]
    figures = [f"{result[split][result['monitor']]:.2f}" for split in ("valid", "test")]
    assert lines[-1].split()[:2] == [folder.name, "finished"]
    assert [f"{float(cell):.2f}" for cell in lines[-1].split()[3:5]] == figures


@pytest.mark.usefixtures("without_pictures")
def test_a_job_is_found_again_whatever_else_is_swept(cli, tmp_path):
    for rates in ("0.1", "0.1,0.2", "2e-1"):
        sweep = f"optim.lr={rates}", "trainer.max_steps=1", "hydra.sweep.dir=s"
        assert cli("-m", *harness.arguments("ptb", *sweep)).code == 0
    names = sorted(name[:-9] for name in results(tmp_path / "s"))
    assert names == ["ptb-packed-lstm-lr_0.2-seed0", "ptb-packed-lstm-seed0"]


@pytest.mark.slow
def test_joblibs_workers_divide_the_cores(tmp_path, monkeypatch):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    from joblib import cpu_count

    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    sweep = "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=s"
    arguments = harness.arguments("ptb", *sweep, "trainer.max_steps=1")
    assert start(["-m", *arguments], tmp_path).wait() == 0
    threads = [json.loads(p.read_text())["threads"] for p in tmp_path.glob("s/*/environment.json")]
    assert len(threads) == 2
    assert max(threads) <= max(1, cpu_count() // 2)
    console = (tmp_path / "console.txt").read_text()
    assert (console.count(": valid "), "HYDRA" in console) == (2, False)
