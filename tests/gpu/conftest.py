import gc
from functools import partial

import pytest
import torch


@pytest.fixture(autouse=True)
def quick_collections():
    """A run on a GPU collects garbage. Over all imported modules, that takes most of its time."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


def pytest_runtest_logreport(report):
    """Show a failure at once, since a stage that runs out of time may never reach its summary."""
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


@pytest.fixture
def no_skipped_steps(monkeypatch):
    """Loss scaling starts so high that it skips the first steps, which may be all of a test's."""
    monkeypatch.setattr(torch, "GradScaler", partial(torch.GradScaler, init_scale=64))
