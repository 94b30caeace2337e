"""What the tests in this folder share.

With SEQEXP_REHEARSE=1 they run on the CPU, without the assertions that need CUDA.
"""

import os
from contextlib import contextmanager

from torch.profiler import ProfilerActivity, profile

from seqexp.training.run import run
from tests import harness

REHEARSING = os.environ.get("SEQEXP_REHEARSE") == "1"
CUDA = not REHEARSING
DEVICE = "cuda" if CUDA else "cpu"

# Four heads of 16 features. The fused attention kernels refuse the heads of a tiny model.
WIDE = "model.hidden_size=64"


def train(folder, *case, device=DEVICE):
    return run(harness.experiment(*case, f"trainer.device={device}"), folder)


@contextmanager
def operations():
    """Gives a list that, after the block, holds the profiler's event for each operation in it."""
    events = []
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        yield events
    events += profiler.events()
