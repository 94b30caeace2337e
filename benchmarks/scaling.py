"""Preparing and training on a corpus, and on one ten times larger, each in a process of its own.

Memory is the peak of the private pages (Linux's RssAnon). The mapped cache is not among them,
since the system can drop its pages at any time.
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


def measure(setup: Setup) -> Iterator[Row]:
    soundfile.write(setup.folder / "a.wav", np.random.default_rng(0).normal(0, 0.1, 32_000), 8000)
    first = 0.0
    for count in (200, 2000):
        manifest = setup.folder / f"{count}.csv"
        manifest.write_text("id,path,text\n" + "".join(f"{i},a.wav,one\n" for i in range(count)))
        data = ["dataset=speech", f"dataset.root={manifest}", "dataset.holdout=0.01"]
        seconds, preparing = watch("prepare", *data)
        _, training = watch(
            *data, "trainer.max_steps=20", f"hydra.run.dir={setup.folder}/run{count}"
        )
        size = max(path.stat().st_size for path in setup.folder.glob("cache/*.h5")) / 1e6
        first = first or seconds
        figures = (
            f"prepared in {seconds:.1f} s and {preparing:.0f} MB; trained in {training:.0f} MB"
        )
        yield (
            f"{count:,} utterances, {size:,.0f} MB of cache",
            figures,
            f"{seconds / first:.1f}x the time",
        )


def watch(*arguments: str) -> tuple[float, float]:
    """A command's seconds, and its peak of private megabytes."""
    began, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "seqexp", *arguments], **quiet) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"seqexp {' '.join(arguments)} failed")
    return time.perf_counter() - began, peak * 1024 / 1e6
