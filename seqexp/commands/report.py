"""Tables and plots for a run or a sweep."""

from argparse import Namespace

from seqexp.reporting.report import write_report


def main(options: Namespace) -> int:
    select = [key for keys in options.select for key in keys.split(",")]
    columns = (options.columns or "").replace(",", " ").split()
    print(
        write_report(options.folder, options.baseline, select, options.out, columns, options.rename)
    )
    return 0
