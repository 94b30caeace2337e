"""Run benchmarks, and print their medians and ratios as a Markdown table."""

import argparse
import logging
import os
import platform
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

import torch
from tabulate import tabulate

from benchmarks.timing import Setup
from seqexp.runs.environment import cpu_name
from seqexp.training.device import find_device

NAMES = (
    "startup",
    "planning",
    "collation",
    "scaling",
    "text",
    "tables",
    "backbones",
    "attention",
    "mixers",
    "ctc",
    "bilstm",
    "packing",
    "recomputation",
    "ptb",
    "digits",
    "operations",
    "steps",
    "sampling",
    "inference",
    "export",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ptb", type=Path, help="the Treebank's folder; else text of its shape")
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="OVERRIDES",
        help="for bilstm and ptb: a further contender, such as trainer.compile=true",
    )
    parser.add_argument(
        "--short",
        action="store_true",
        help="for the long ones, such as tables, backbones and ptb: only show that they run",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    logging.disable(logging.WARNING)

    device = find_device(options.device)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name()
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    print(f"{where}, {torch.get_num_threads()} threads, {versions}. Medians of {options.rounds}.")
    failed = False
    for name in options.names or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SEQEXP_CACHE"] = str(Path(folder) / "cache")
            setup = Setup(
                device,
                options.rounds,
                Path(folder),
                options.ptb,
                tuple(options.also),
                options.short,
            )
            rows = []
            try:
                for row in import_module(f"benchmarks.{name}").measure(setup):
                    rows.append(row)
            except Exception:
                traceback.print_exc()
                failed = True
        print(f"\n{tabulate(rows, [name, 'figure', 'ratio'], 'github')}", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
