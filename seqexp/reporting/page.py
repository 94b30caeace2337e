"""One HTML page that shows whole without another file, a network or a script."""

import base64
import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from seqexp.reporting import tables
from seqexp.reporting.cautions import machines
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.differences import Difference
from seqexp.reporting.figures import pen
from seqexp.reporting.formats import printable
from seqexp.reporting.keys import format_value
from seqexp.reporting.loading import Job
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
    template = files("seqexp.reporting").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        name=name,
        statuses=Counter(job.status for job in jobs),
        unfinished=tables.unfinished(jobs),
        sections=[_context(section) for section in sections],
    )


def _context(section: Section) -> dict[str, Any]:
    comparison, arms = section.comparison, section.comparison.arms
    every = [section, *section.test_sets]
    made = section.tables()
    return {
        "title": comparison.title,
        "data": section.data,
        "cautions": section.cautions,
        "tables": made,
        "strips": {
            key: [_strip(difference, table.differences) for difference in table.differences]
            for key, table in made.items()
        },
        "unit": comparison.sample.unit,
        "folded": bool(comparison.folds),
        "pens": {arm: pen(index) for index, arm in enumerate(arms)},
        "row_pens": {arm: pen(i) for own in every for i, arm in enumerate(own.comparison.arms)},
        "figures": {
            kind: [(own, _embedded("image/svg+xml", own.files["svg"])) for own in drawings]
            for kind, drawings in section.figures.items()
        },
        "pictures": {arm: found for arm in arms if (found := list(_pictures(arm)))},
        "provenance": _provenance(comparison),
        "settings": _shared_settings(comparison),
    }


def _embedded(kind: str, content: bytes) -> Markup:
    return Markup(f"data:{kind};base64,{base64.b64encode(content).decode()}")


def _pictures(arm: Arm) -> Iterator[tuple[str, Markup]]:
    """Those of the first seed. A link could put any of the reader's own files into the page."""
    folder = RunDirectory(arm.jobs[0].path).pictures
    for path in [] if folder.is_symlink() else sorted(folder.glob("*.png")):
        readable = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
        if readable and (png := path.read_bytes())[:8] == _PNG:
            yield path.stem, _embedded("image/png", png)


def _strip(difference: Difference, every: Sequence[Difference]) -> list[list[float]]:
    """Each interval's ends and mean, if known, from -1 to 1 on a scale that each metric shares."""
    peers = [d for d in every if d.metric == difference.metric]
    intervals = [i for d in peers for i in (d.over_sequences, d.shown_over_seeds) if i.known]
    reach = max((max(-i.low, i.high) for i in intervals), default=0) or 1
    return [
        [round(x / reach, 3) for x in (i.low, i.mean, i.high)] if i.known else []
        for i in (difference.over_sequences, difference.shown_over_seeds)
    ]


def _provenance(comparison: Comparison) -> dict[str, list[str]]:
    facts: dict[str, dict[str, None]] = {}
    for job in comparison.trainings:
        environment, git = job.environment, job.environment.git
        versions = environment.versions.items()
        own = {
            "Command": shlex.join(environment.command),
            "Hardware": "; ".join(dict.fromkeys(machines(job))),
            "Versions": ", ".join(f"{name} {version}" for name, version in versions if version),
            "Commit": git.commit[:12] + " with uncommitted changes" * git.dirty if git else "",
            "Data fingerprint": environment.data_fingerprint[:16],
        }
        for name, fact in own.items():
            if fact:
                facts.setdefault(name, {})[fact] = None
    return {name: list(found) for name, found in facts.items()}


def _shared_settings(comparison: Comparison) -> list[str]:
    first, *others = (job.settings for job in comparison.trainings)
    return [
        f"{key}={format_value(value)}"
        for key, value in first.items()
        if value is not None
        and not key.endswith("_target_")
        and ".suggests." not in key
        and all(other.get(key) == value for other in others)
    ]
