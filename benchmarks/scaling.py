"""Preparing and training on a corpus, and on one ten times larger, each in a process of its own.

Memory is the peak of the private pages (Linux's RssAnon). The mapped cache is not among them,
since the system can drop its pages at any time. Times are CPU seconds, with start-up.
"""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.timing import Row, Setup

_RATE, _SECONDS = 16_000, 12


def measure(setup: Setup) -> Iterator[Row]:
    random, before = np.random.default_rng(0), (0.0, 0)
    for count in (150, 1500):
        for number in range(count):
            samples = random.normal(0, 0.1, _RATE * _SECONDS)
            soundfile.write(setup.folder / f"{number}.wav", samples, _RATE)
        manifest = setup.folder / f"{count}.csv"
        manifest.write_text("path,text\n" + "".join(f"{i}.wav,one\n" for i in range(count)))
        data = [
            "dataset=speech",
            f"dataset.root={manifest}",
            "dataset.holdout=0.01",
            "dataset.mels=40",
        ]
        seconds, preparing = watch("prepare", *data)
        warm, _ = watch("prepare", *data)
        _, training = watch(
            *data, "trainer.max_steps=20", f"hydra.run.dir={setup.folder}/run{count}"
        )
        size = max(path.stat().st_size for path in setup.folder.glob("cache/*.h5")) / 1e6
        speed, before = (count - before[1]) * _SECONDS / (seconds - before[0]), (seconds, count)
        figures = (
            f"prepared in {seconds:.1f} s and {preparing:.0f} MB, and found again in {warm:.1f} s; "
            f"trained in {training:.0f} MB"
        )
        yield (
            f"{count * _SECONDS / 3600:g} hours, {size:,.0f} MB of cache",
            figures,
            f"the added audio at {speed:,.0f}x real time a core" if count > 150 else "",
        )


def watch(*arguments: str) -> tuple[float, float]:
    """A command's CPU seconds, and its peak of private megabytes."""
    began, peak = _children_seconds(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "seqexp", *arguments], **quiet) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"seqexp {' '.join(arguments)} failed")
    return _children_seconds() - began, peak * 1024 / 1e6


def _children_seconds() -> float:
    import resource  # Windows lacks it, and can still run the other benchmarks.

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
