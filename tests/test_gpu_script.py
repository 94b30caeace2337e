import os
import re
import subprocess
import sys

import pytest

from benchmarks.__main__ import NAMES
from tests import harness

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The script is for Linux")


def gpu_script(folder, failing, *arguments):
    """Run it with a Python that prints its arguments, and fails if they hold `failing`."""
    python = folder / "python3"
    python.write_text(f'#!/bin/bash\necho "$*"\n[[ "$*" != *"{failing}"* ]]\n')
    python.chmod(0o755)
    command = ["bash", harness.REPOSITORY / "scripts" / "gpu.sh", "--out", "results", *arguments]
    environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    lines = (folder / "results" / "outcomes.txt").read_text().splitlines()
    return done.returncode, {line.split()[0]: "passed" in line for line in lines}


@pytest.mark.parametrize(("failing", "stage"), [("pytest", "tests"), ("steps", "profile")])
def test_a_failed_stage_is_recorded_and_the_others_run(tmp_path, failing, stage):
    code, passed = gpu_script(tmp_path, failing)
    stages = ["set-up", "tests", "speed", "profile", "compiled-speed"]
    assert (code, passed) == (1, {name: name != stage for name in stages})
    assert "trainer.compile=true" in (tmp_path / "results" / "figures.md").read_text()


def test_the_three_commands_run_every_test_on_a_card(tmp_path):
    for command in ("first", "second", "third"):
        assert gpu_script(tmp_path, "nothing", command)[0] == 0
    log = (tmp_path / "results" / "log.txt").read_text()
    for path in (harness.REPOSITORY / "tests" / "gpu").glob("test_*.py"):
        assert log.count(f"tests/gpu/{path.name}") == 1
    # These get their mark from a shared parameter.
    names = "models/kernels/test_scan", "models/test_packed_backbones", "tasks/heads/test_ctc"
    for name in names:
        assert log.count(f"tests/{name}.py") == 1


def test_the_emulator_takes_the_cards_place(tmp_path):
    assert gpu_script(tmp_path, "nothing", "--emulate", "profile")[0] == 0
    log = (tmp_path / "results" / "log.txt").read_text()
    assert "import tests.emulator, torch" in log
    assert "-m tests.emulator benchmarks --device cuda steps --short" in log


@pytest.mark.slow
def test_a_session_in_which_every_gpu_test_skips_fails_if_it_requires_one():
    command = [sys.executable, "-m", "pytest", "tests/gpu/test_devices.py", "--require-gpu"]
    environment = harness.subprocess_environment() | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=harness.REPOSITORY, env=environment, capture_output=True)
    assert done.returncode == 1
    assert b"No GPU test has passed" in done.stdout


def test_a_machine_without_a_card_fails_at_once(tmp_path):
    assert gpu_script(tmp_path, "device='cuda'") == (1, {"set-up": False})


def test_the_script_names_only_benchmarks_that_exist():
    script = (harness.REPOSITORY / "scripts" / "gpu.sh").read_text()
    named = " ".join(re.findall(r"^ .*\bbenchmark ((?:[a-z]+ )+)", script, re.MULTILINE)).split()
    assert "backbones" in named
    assert set(named) <= set(NAMES)
