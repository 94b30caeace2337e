"""A run's or a sweep's report. Nothing here imports PyTorch, or runs code that a run names."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

from seqexp.errors import SeqexpError
from seqexp.reporting import formats, tables
from seqexp.reporting.comparison import compare
from seqexp.reporting.differences import parse_baseline
from seqexp.reporting.latex import latex_files
from seqexp.reporting.loading import find_jobs
from seqexp.reporting.names import Names
from seqexp.reporting.page import render_page
from seqexp.reporting.section import Section
from seqexp.reporting.sheets import csv_files
from seqexp.utils.atomic import replacing, write_text

_LISTING = ".report-files"


def write_report(
    folder: Path, baseline: str | None = None, select: Sequence[str] = (), out: Path | None = None,
    columns: Sequence[str] = (), rename: Sequence[str] = (),
) -> str:  # fmt: skip
    """Write the page, tables and figures into `folder/report`. Returns the comparison as text.

    Args:
        baseline: The arm from which differences are taken, as `key=value`.
        select: Keys whose value is picked for each arm on validation.
        out: Another folder to write into.
        columns: The main table's columns, if not the usual ones.
        rename: Names for arms, values and headings, each as `OLD=NEW`.
    """
    jobs = find_jobs(folder)
    names = Names(rename)
    comparisons = compare(jobs, select, names)
    tables.validate_columns(columns, comparisons)
    wanted = parse_baseline(baseline, comparisons)
    sections = [
        Section(comparison, wanted, f"-{number}" if len(comparisons) > 1 else "", columns)
        for number, comparison in enumerate(comparisons, 1)
    ]
    name = folder.resolve().name
    unfinished = tables.unfinished(jobs)
    files = {
        "index.html": render_page(name, jobs, sections),
        "tables.md": "\n\n".join(_markdown(sections, unfinished)) + "\n",
        **latex_files(name, sections, unfinished),
        **csv_files(sections, jobs),
    }
    names.require_all_used()
    contents = {file: text.encode() for file, text in files.items()}
    for section in sections:
        for drawing in chain.from_iterable(section.figures.values()):
            contents |= {f"{drawing.name}.{kind}": file for kind, file in drawing.files.items()}
    out = out or folder / "report"
    _write(out, contents)
    closing = f"The report is {formats.printable(out / 'index.html')}"
    return "\n\n".join([*_plain(sections, unfinished), closing])


def _write(out: Path, contents: dict[str, bytes]) -> None:
    """Write the files, and remove those that only an earlier report had. A user's files stay."""
    listing = out / _LISTING
    try:
        if listing.is_file():
            stale = set(listing.read_text("utf-8", "replace").split("\n")) - contents.keys()
            for path in list(out.iterdir()):
                if path.name in stale and path.is_file():
                    path.unlink()
    except OSError as error:
        raise SeqexpError(
            f"Cannot clear the earlier report from {out}: {error.strerror or error}. Check the "
            "permissions there, or name another folder with --out."
        ) from error
    write_text(listing, "".join(f"{name}\n" for name in contents))
    for name, content in contents.items():
        with replacing(out / name) as scratch:
            scratch.write_bytes(content)


def _plain(sections: Sequence[Section], unfinished: tables.Table) -> Iterator[str]:
    for section in sections:
        yield "\n".join(map(formats.wrapped, [f"== {section.comparison.title} ==", *section.data]))
        for note, alike in groupby(section.summary(brief=True).values(), lambda table: table.note):
            texts = (f"{formats.printable(t.title)}\n{formats.plain_table(t)}" for t in alike)
            yield "\n\n".join(texts) + f"\n{formats.wrapped(note)}"
        if section.warnings:
            yield "\n".join(formats.wrapped(f"warning: {w}", "  ") for w in section.warnings)
    if unfinished.rows:
        yield f"== {unfinished.title} =="
    for (status, reason), rows in groupby(unfinished.rows, key=lambda row: row[2:]):
        jobs = [f"  {formats.printable(settings or name)}" for name, settings, *_ in rows]
        yield "\n".join([formats.wrapped(f"{status}: {reason}"), *jobs])


def _markdown(sections: Sequence[Section], unfinished: tables.Table) -> Iterator[str]:
    for section in sections:
        yield f"## {formats.markdown(section.comparison.title)}"
        yield " ".join(map(formats.markdown, section.data))
        yield from (f"> **Warning.** {formats.markdown(warning)}" for warning in section.warnings)
        yield from map(formats.markdown_table, section.tables.values())
    if unfinished.rows:
        yield formats.markdown_table(unfinished)
