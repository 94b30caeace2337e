"""Tables and plots for a run or a sweep."""

from argparse import Namespace

from seqexp.reporting.report import write_report


def main(options: Namespace) -> int:
    select = [key for keys in options.select for key in keys.split(",")]
    print(write_report(options.folder, options.baseline, select, options.out))
    return 0
