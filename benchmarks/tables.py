"""Preparing long tables against reading them with pandas, each in a process of its own.

`python -m benchmarks.tables ROWS` measures the table of 20 columns alone, at any size.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

if TYPE_CHECKING:
    from benchmarks.timing import Row, Setup

ROWS = 1_000_000
_AT_ONCE = 250_000
_TIMED = """
import resource, sys, time
import pandas, pyarrow.compute, pyarrow.csv, pyarrow.parquet
from seqexp.data.cache import prepare
from seqexp.data.readers.arrays import Arrays
from seqexp.data.readers.events import Events
from seqexp.data.readers.table import Table

work, path = sys.argv[1:]
began = time.process_time()
if work == "pandas":
    (pandas.read_csv if path.endswith(".csv") else pandas.read_parquet)(path)
else:
    prepare({"table": Table, "events": Events, "arrays": Arrays}[work](root=path))
print(time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
# A process inherits its parent's peak memory, so a small one has to stand between.
_BETWEEN = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)"

_Columns = Callable[[np.random.Generator, np.ndarray, int], dict[str, np.ndarray]]


def _keys(random: np.random.Generator, rows: np.ndarray, total: int) -> dict[str, np.ndarray]:
    """Sequences of about 50 rows, which lie scattered over the file."""
    seconds = random.integers(0, 30_000_000, len(rows))
    ids = random.integers(0, total // 50 + 3, len(rows))
    return {"id": ids, "time": np.datetime64("2024-01-01", "s") + seconds}


def vitals(random: np.random.Generator, rows: np.ndarray, total: int) -> dict[str, np.ndarray]:
    """Half of the measurements have two decimals and half all their digits. A tenth are missing."""
    columns = _keys(random, rows, total)
    for number in range(15):
        values = random.normal(80, 20, len(rows)).round(2 if number % 2 else 20)
        columns[f"x{number}"] = np.where(random.random(len(rows)) < 0.1, np.nan, values)
    for name, count in {"ward": 8, "drug": 300}.items():
        columns[name] = np.char.add(name, random.integers(0, count, len(rows)).astype(str))
    return columns | {"label": columns["id"] % 2}


def events(random: np.random.Generator, rows: np.ndarray, total: int) -> dict[str, np.ndarray]:
    marks = np.char.add("mark", random.integers(0, 20, len(rows)).astype(str))
    return _keys(random, rows, total) | {"mark": marks}


def single(random: np.random.Generator, rows: np.ndarray, total: int) -> dict[str, np.ndarray]:
    return {"id": rows, "time": rows * 0, "x": random.random(len(rows)), "label": rows % 2}


def write(path: Path, columns: _Columns, total: int) -> None:
    random = np.random.default_rng(0)
    blocks = (np.arange(start, min(total, start + _AT_ONCE)) for start in range(0, total, _AT_ONCE))
    tables = (pa.Table.from_pandas(pd.DataFrame(columns(random, rows, total))) for rows in blocks)
    first = next(tables)
    if path.suffix == ".csv":
        bare = pa.csv.WriteOptions(quoting_style="none")
        writer = pa.csv.CSVWriter(path, first.schema, write_options=bare)
    else:
        writer = pq.ParquetWriter(path, first.schema)
    with writer:
        writer.write(first)
        for table in tables:
            writer.write(table)


def cost(work: str, path: Path) -> tuple[float, float]:
    """The CPU seconds without imports, and the peak megabytes."""
    command = [sys.executable, "-c", _BETWEEN, sys.executable, "-c", _TIMED, work, str(path)]
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        printed = subprocess.check_output(command, env=os.environ | {"SEQEXP_CACHE": cache})
    seconds, peak = map(float, printed.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(setup: "Setup") -> Iterator["Row"]:
    rows = ROWS // 100 if setup.short else ROWS
    cases: dict[str, tuple[str, _Columns, str]] = {
        "20 columns, CSV": ("table", vitals, "vitals.csv"),
        "20 columns, Parquet": ("table", vitals, "vitals.parquet"),
        "events, CSV": ("events", events, "events.csv"),
        "a sequence each, CSV": ("table", single, "single.csv"),
    }
    for name, (dataset, columns, file) in cases.items():
        write(path := setup.folder / file, columns, rows)
        rounds = [(*cost(dataset, path), cost("pandas", path)[0]) for _ in range(setup.rounds)]
        seconds, megabytes, plain = np.median(rounds, axis=0)
        figure = f"{seconds:.1f} s of CPU, {megabytes:,.0f} MB; pandas reads it in {plain:.2f} s"
        yield f"{rows:,} rows, {name}", figure, f"{seconds / plain:.1f}x pandas's time"

    path, ones = setup.folder / "single.npz", np.ones(rows, int)
    np.savez(
        path,
        values=np.random.default_rng(0).random((rows, 3)),
        lengths=ones,
        labels=ones.cumsum() % 2,
    )
    seconds, megabytes = np.median([cost("arrays", path) for _ in range(setup.rounds)], axis=0)
    figure = f"{seconds:.1f} s of CPU, {megabytes:,.0f} MB"
    yield (
        f"{rows:,} sequences of one token, .npz",
        figure,
        f"{1e6 * seconds / rows:.1f} microseconds each",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder:
        write(Path(folder, "vitals.csv"), vitals, int(sys.argv[1]))
        print("{:.0f} s of CPU, {:,.0f} MB".format(*cost("table", Path(folder, "vitals.csv"))))
