import sys

import numpy as np
import pytest
import torch

from seqexp.training.memory import PeakMemory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells the peak.")

MB = 1_000_000


def taken(megabytes):
    return np.ones(megabytes * MB, np.uint8)


def test_the_peak_leaves_out_earlier_jobs_and_pauses():
    kept = [taken(150)]
    memory = PeakMemory(torch.device("cpu"), held=20 * MB)
    taken(50)
    with memory.paused():
        kept.append(taken(200))
    assert memory.bytes == pytest.approx(70 * MB, abs=15 * MB)
    taken(100)
    assert memory.bytes == pytest.approx(120 * MB, abs=15 * MB)
