"""One HTML page that shows whole without another file, a network or a script."""

import base64
import os
import re
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape

from seqexp.reporting import tables
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.differences import Difference
from seqexp.reporting.figures import line_style, pen_indices
from seqexp.reporting.formats import marked_up, printable
from seqexp.reporting.jobs import Job
from seqexp.reporting.provenance import provenance, shared_settings
from seqexp.reporting.section import Section
from seqexp.runs.directory import RunDirectory

_PNG = b"\x89PNG\r\n\x1a\n"


def render_page(name: str, jobs: Sequence[Job], sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    helpers = _figure, _embedded, _strip, _pens, _pictures, provenance, shared_settings
    environment.filters |= {helper.__name__.lstrip("_"): helper for helper in helpers}
    template = files("seqexp.reporting").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        name=name,
        statuses=Counter(job.status for job in jobs),
        unfinished=tables.unfinished(jobs),
        sections=sections,
    )


def _pens(comparison: Comparison) -> dict[Arm, dict[str, Any]]:
    every = [comparison, *comparison.test_sets]
    return {arm: line_style(index) for each in every for arm, index in pen_indices(each).items()}


def _figure(cell: str) -> Markup:
    """A cell of numbers, with any seeds' values below their mean."""
    text = marked_up(cell, lambda text: str(escape(printable(text))), "<strong>%s</strong>")
    return Markup(re.sub(r" (\(.*)", r" <small>\1</small>", text))


def _embedded(content: bytes, kind: str) -> Markup:
    return Markup(f"data:{kind};base64,{base64.b64encode(content).decode()}")


def _pictures(arm: Arm) -> dict[str, bytes]:
    """The first seed's pictures, but no link, which could put any of the reader's files here."""
    folder = RunDirectory(arm.jobs[0].path).pictures
    paths = [] if folder.is_symlink() else sorted(folder.glob("*.png"))
    readable = [p for p in paths if p.is_file() and not p.is_symlink() and os.access(p, os.R_OK)]
    contents = {path.stem: path.read_bytes() for path in readable}
    return {stem: content for stem, content in contents.items() if content.startswith(_PNG)}


def _strip(difference: Difference, every: Sequence[Difference]) -> list[list[float]]:
    """Each interval's ends and mean, if known, from -1 to 1 on a scale that each metric shares."""
    peers = [d for d in every if d.metric == difference.metric]
    intervals = [i for d in peers for i in (d.over_sequences, d.shown_over_seeds) if i.known]
    reach = max((max(-i.low, i.high) for i in intervals), default=0) or 1
    return [
        [round(x / reach, 3) for x in (i.low, i.mean, i.high)] if i.known else []
        for i in (difference.over_sequences, difference.shown_over_seeds)
    ]
