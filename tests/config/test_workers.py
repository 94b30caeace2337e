import sys

import pytest
import torch
from filelock import FileLock
from omegaconf import OmegaConf

from seqexp.config import workers
from seqexp.config.outcomes import OUTCOMES
from seqexp.training.device import find_device


@pytest.mark.parametrize(("taken", "gpu"), [((), 0), ((0,), 1), ((0, 1), 0), ((0, 2), 1)])
def test_a_worker_takes_the_next_gpu_in_turn_and_keeps_it(taken, gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(workers, "SIGNALS", [])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    hydra = OmegaConf.create({"launcher": {"_target_": "joblib"}, "sweep": {"dir": str(tmp_path)}})
    others = [FileLock(tmp_path / OUTCOMES / f"worker{number}.lock") for number in taken]
    for lock in others:
        lock.acquire()
    for _ in range(2):
        with workers.as_worker(hydra):
            assert find_device("auto") == torch.device("cuda", gpu)
            assert not sys.stderr.isatty()
        for lock in others:
            lock.release()
    assert find_device("auto") == torch.device("cuda", 0)
