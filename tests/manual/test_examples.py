import json
import os
import runpy
import shutil
import subprocess

import pytest

from seqexp.runs.directory import RunDirectory
from tests import harness

EXAMPLES = harness.REPOSITORY / "examples"


def test_own_backbone(cli, tmp_path):
    shutil.copytree(EXAMPLES / "own_backbone", tmp_path, dirs_exist_ok=True)
    code, out, _ = cli(
        "check", "--config-dir", "conf", *harness.arguments("tidigits", "model=causal_conv")
    )
    assert code == 0, out

    sweep = harness.arguments("tidigits", "model=lstm,causal_conv", "hydra.sweep.dir=sweep")
    code, out, err = cli("--config-dir", "conf", "-m", *sweep)
    assert code == 0, err
    assert "causal_conv" in out
    results = [json.loads(path.read_text()) for path in tmp_path.glob("sweep/*/result.json")]
    assert len({result["parameters"] for result in results}) == 2


@pytest.mark.slow
def test_table_to_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(harness.REPOSITORY))
    runpy.run_path(str(EXAMPLES / "table_to_report.py"))
    page = (tmp_path / "outputs/churn/report/index.html").read_text(encoding="utf-8")
    for model in ("lstm", "gru"):
        assert model in page
        result = json.loads((tmp_path / f"outputs/churn/{model}/result.json").read_text())
        assert result["test"]["auroc"] > 0.8


@pytest.mark.parametrize(
    ("now", "restarts", "requeued"),
    [("stopped", 0, True), ("stopped", 100, False), ("finished", 1, False), (None, 1, False)],
)
def test_the_slurm_script_requeues_only_if_this_start_was_interrupted(
    now, restarts, requeued, tmp_path
):
    """With None, the start fails before it writes anything."""
    run = RunDirectory(tmp_path / "outputs" / "job-7")
    stopped = {"status": "interrupted", "interrupted_by": "trainer.max_time"}
    for path in (run.result, tmp_path / "stopped"):
        run.write_json(path, stopped)
    run.write_json(tmp_path / "finished", {"status": "finished"})
    work = f"sleep 0.05; cp {now} {run.result}" if now else "exit 1"
    for name, body in {"srun": work, "scontrol": 'echo "$@" >> calls'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"JOB_ID": 7, "CPUS_PER_TASK": 16, "RESTART_COUNT": restarts}
    environment = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    script = harness.REPOSITORY / "examples" / "requeue.sbatch"
    subprocess.run(["bash", script], cwd=tmp_path, env=environment, check=False)
    assert ("requeue 7" in (tmp_path / "calls").read_text()) == requeued
