import subprocess
import sys

import numpy as np
import pytest
import torch

from seqexp.training.memory import PeakMemory
from tests import harness

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells the peak.")

MB = 1_000_000


def taken(megabytes):
    return np.ones(megabytes * MB, np.uint8)


def test_the_peak_is_that_of_a_step_without_what_was_taken_outside_it():
    kept = [taken(150)]
    memory = PeakMemory(torch.device("cpu"), held=lambda: 20 * MB)
    with memory.step(1, positions=5):
        taken(50)
    kept.append(taken(200))
    assert memory.bytes == pytest.approx(70 * MB, abs=15 * MB)
    with memory.step(3, positions=10):
        taken(100)
    assert memory.bytes == pytest.approx(120 * MB, abs=15 * MB)


@pytest.mark.slow
def test_a_job_takes_the_same_memory_first_as_after_a_larger_one(tmp_path):
    program = """
import seqexp
for number, model in enumerate(["lstm", "transformer", "lstm"]):
    settings = f"model={model}", "model.hidden_size=192", "trainer.max_steps=25"
    run = seqexp.fit("dataset=arrays", "trainer.device=cpu", *settings, run_dir=f"run{number}")
    print(run.result["peak_memory_bytes"])
"""
    environment = harness.subprocess_environment()
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
    )
    first, _, later = map(int, done.stdout.split())
    assert later == pytest.approx(first, rel=0.3)
