"""A run's or a sweep's report. Nothing here imports PyTorch, or runs code that a run names."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from seqexp.atomic import write_text
from seqexp.reporting import formats, sheets, tables
from seqexp.reporting.comparison import compare
from seqexp.reporting.differences import parse_baseline
from seqexp.reporting.loading import find_jobs
from seqexp.reporting.page import render_page
from seqexp.reporting.section import Section


def write_report(
    folder: Path, baseline: str | None = None, select: Sequence[str] = (), out: Path | None = None
) -> str:
    """Write the page and the tables into `folder/report`, and return the comparison as text.

    Args:
        baseline: The arm from which differences are taken, as `key=value`.
        select: Keys whose value is picked for each arm on validation.
        out: Another folder to write into.
    """
    jobs = find_jobs(folder)
    comparisons = compare(jobs, select)
    wanted = parse_baseline(baseline, comparisons)
    sections = [Section.of(comparison, wanted) for comparison in comparisons]
    unfinished = tables.unfinished(jobs)
    files = {
        "index.html": render_page(folder.resolve().name, jobs, sections),
        "tables.md": "\n\n".join(_markdown(sections, unfinished)) + "\n",
        "tables.tex": "\n\n".join(_latex(sections, unfinished)) + "\n",
        "arms.csv": formats.csv_sheet(list(sheets.arm_rows(sections))),
        "runs.csv": formats.csv_sheet(list(sheets.run_rows(sections, jobs))),
        "differences.csv": formats.csv_sheet(list(sheets.difference_rows(sections, "differences"))),
        "baseline_differences.csv": formats.csv_sheet(
            list(sheets.difference_rows(sections, "baselines"))
        ),
        "baselines.csv": formats.csv_sheet(list(sheets.baseline_rows(sections))),
        "lengths.csv": formats.csv_sheet(list(sheets.length_rows(sections))),
    }
    if folds := list(sheets.fold_rows(sections)):
        files["folds.csv"] = formats.csv_sheet(folds)
    for number, section in enumerate(sections, 1):
        suffix = f"-{number}" * (len(sections) > 1)
        files |= {f"{name}{suffix}.svg": svg for name, svg in section.length_curves.items()}
        files |= {f"calibration{suffix}.svg": section.calibration} if section.calibration else {}
    out = out or folder / "report"
    for name, text in files.items():
        write_text(out / name, text)
    closing = f"The report is {formats.printable(out / 'index.html')}"
    return "\n\n".join([*_plain(sections, unfinished), closing])


def _plain(sections: Sequence[Section], unfinished: tables.Table) -> Iterator[str]:
    for section in sections:
        yield "\n".join(map(formats.wrapped, [f"== {section.comparison.title} ==", *section.data]))
        for table in section.tables(brief=True).values():
            lines = [formats.printable(table.title), formats.plain_table(table)]
            yield "\n".join([*lines, formats.wrapped(table.note)])
        if section.cautions:
            yield "\n".join(formats.wrapped(f"warning: {c}", "  ") for c in section.cautions)
    if unfinished.rows:
        yield f"== {unfinished.title} =="
    for (status, reason), rows in groupby(unfinished.rows, key=lambda row: row[2:]):
        jobs = [f"  {formats.printable(settings or name)}" for name, settings, *_ in rows]
        yield "\n".join([formats.wrapped(f"{status}: {reason}"), *jobs])


def _markdown(sections: Sequence[Section], unfinished: tables.Table) -> Iterator[str]:
    for section in sections:
        yield f"## {formats.markdown(section.comparison.title)}"
        yield " ".join(map(formats.markdown, section.data))
        yield from (f"> **Warning.** {formats.markdown(caution)}" for caution in section.cautions)
        yield from map(formats.markdown_table, section.tables().values())
    if unfinished.rows:
        yield formats.markdown_table(unfinished)


def _latex(sections: Sequence[Section], unfinished: tables.Table) -> Iterator[str]:
    yield r"% These tables need \usepackage{booktabs,graphicx}."
    yield from (formats.printable(f"% Left out: {' | '.join(row)}") for row in unfinished.rows)
    for section in sections:
        yield from (formats.printable(f"% Warning: {caution}") for caution in section.cautions)
        # A caption travels with its table, so it is what has to own up to a stand-in.
        data = "; ".join(dict.fromkeys(job.result.data for job in section.comparison.jobs))
        for table in section.tables().values():
            caption = f"{table.title}: {section.comparison.title} ({data}). {table.note}"
            yield formats.latex_table(table, caption)
