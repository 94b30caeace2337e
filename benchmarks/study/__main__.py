"""Tune and train one of the study's comparisons, print its table, and draw its figure."""

import argparse
import logging
import sys
from pathlib import Path

from tabulate import tabulate

from benchmarks.study.arms import COMPARISONS
from benchmarks.study.results import HEADINGS, Result, draw
from benchmarks.study.training import Study


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.study", description=__doc__)
    parser.add_argument("comparison", choices=COMPARISONS)
    parser.add_argument("data", type=Path, help="the folder of the corpora")
    parser.add_argument("--out", type=Path, default=Path("outputs/study"))
    parser.add_argument("--only", nargs="+", metavar="CORPUS", help="such as events or recall")
    options = parser.parse_args()
    comparison, study = COMPARISONS[options.comparison], Study(options.data, options.out)
    corpora = {corpus.name: corpus for corpus in comparison.corpora}
    if unknown := set(options.only or ()) - set(corpora):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(corpora)}")
    logging.getLogger("seqexp").setLevel(logging.ERROR)

    results = []
    for name in options.only or corpora:
        print(f"Training on {name}.", file=sys.stderr)
        runs = {arm.name: study.runs(corpora[name], arm) for arm in comparison.arms}
        results.append(Result.of(name, runs))
    rows = [row for result in results for row in result.rows()]
    sides = ["left"] * 2 + ["right"] * (len(HEADINGS) - 2)
    print(tabulate(rows, HEADINGS, "pipe", colalign=sides, disable_numparse=True))
    draw(results, options.out / f"{options.comparison}.png")


if __name__ == "__main__":
    main()
