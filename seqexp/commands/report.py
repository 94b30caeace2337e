"""`seqexp report DIR`: tables and plots for a run or a sweep."""

import argparse
from pathlib import Path


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="seqexp report",
        description="Compare the runs in a folder, and write a page, figures, and tables in CSV, "
        "Markdown and LaTeX.",
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run, or a folder of runs")
    parser.add_argument(
        "--baseline",
        metavar="KEY=VALUE",
        help="the arm from which differences are taken (default: the first in the sweep's list)",
    )
    parser.add_argument(
        "--select",
        metavar="KEY",
        action="append",
        default=[],
        help="pick each arm's value of this key on validation; may be repeated",
    )
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="default: DIR/report")
    options = parser.parse_args(arguments)

    from seqexp.reporting.report import write_report

    select = [key for keys in options.select for key in keys.split(",")]
    print(write_report(options.folder, options.baseline, select, options.out))
    return 0
