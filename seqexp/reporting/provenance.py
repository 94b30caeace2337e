"""The data, hardware and software with which runs were made, and where those differ."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from seqexp.errors import some
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.jobs import Run
from seqexp.reporting.keys import format_value, loss_of
from seqexp.runs.resume import is_under


def provenance(comparison: Comparison) -> dict[str, list[str]]:
    """The distinct commands, machines and versions of the runs, under their headings."""
    facts: dict[str, list[str]] = defaultdict(list)
    for run in comparison.trainings:
        environment = run.environment
        versions = environment.versions.items()
        described = {
            "Command": shlex.join(environment.command),
            "Hardware": "; ".join(dict.fromkeys(_machines(run))),
            "Versions": ", ".join(f"{name} {version}" for name, version in versions if version),
            "Commit": str(environment.git or ""),
            "Data fingerprint": environment.data_fingerprint[:16],
        }
        for heading, fact in described.items():
            if fact and fact not in facts[heading]:
                facts[heading].append(fact)
    return facts


def shared_settings(comparison: Comparison) -> list[str]:
    first, *others = (run.settings for run in comparison.trainings)
    return [
        f"{key}={format_value(value)}"
        for key, value in first.items()
        if value is not None
        and not key.endswith("_target_")
        and ".suggests." not in key
        and all(other.get(key) == value for other in others)
    ]


def unequal_conditions(comparison: Comparison) -> Iterator[str]:
    """A warning for each condition that the runs should share and do not."""
    differing = partial(_differing, comparison)
    data = differing(partial(_fingerprint, comparison.jobs))
    losses = differing(lambda run: [loss_of(run)])
    # Each piece of software is compared only between the runs that use it.
    pieces = dict.fromkeys(piece for run in comparison.jobs for piece, _ in _software(run))
    software = "; ".join(filter(None, (differing(partial(_versions, piece)) for piece in pieces)))
    for what, listed, consequence in [
        ("data", data, "Check that this is meant."),
        ("hardware", differing(_machines), "Their times and memory do not compare."),
        ("software", software, "A difference may come from that."),
        ("what their loss measures", losses, "Their losses do not compare."),
    ]:
        if listed:
            yield f"The runs differ in {what}: {listed}. {consequence}"


def _differing(comparison: Comparison, kinds_of: Callable[[Run], Iterable[str]]) -> str:
    """Each kind with the arms that have it, or "" if there is only one kind."""
    labels = defaultdict(list)
    for arm in comparison.arms:
        for kind in dict.fromkeys(kind for run in arm.jobs for kind in kinds_of(run)):
            labels[kind].append(arm.label)
    listed = [f"{kind} [{some(arms, 4)}]" for kind, arms in labels.items()]
    return "; ".join(listed) if len(listed) > 1 else ""


def _machines(run: Run) -> Iterator[str]:
    for start in run.starts:
        processor = start.hardware.gpu or start.hardware.cpu
        yield f"{processor}, {start.threads or '?'} thread(s), {start.processes or '?'} process(es)"


def _software(run: Run) -> Iterator[tuple[str, str | None]]:
    """Each piece of software and its version, at each of the run's starts."""
    for start in run.starts:
        yield "seqexp", start.versions.get("seqexp")
        yield "torch", start.versions.get("torch") or "?"
        for name, digest in {"seqexp": start.seqexp_sha256, **run.code}.items():
            yield f"the code of {name} at", digest[:8]


def _versions(piece: str, run: Run) -> list[str]:
    return [f"{piece} {version}" for name, version in _software(run) if name == piece and version]


def _fingerprint(runs: Sequence[Run], run: Run) -> list[str]:
    """A name for the run's data: the fingerprint of the first of `runs` that has the same."""
    first = next(other for other in runs if _same_data(run, other))
    return [f"fingerprint {first.environment.data_fingerprint[:8] or '?'}"]


def _same_data(run: Run, other: Run) -> bool:
    mine, theirs = run.environment, other.environment
    if mine.data_fingerprint == theirs.data_fingerprint:
        return True
    # Two CPUs may round the arrays differently, but they agree on the identity.
    if mine.data_identity and mine.data_identity == theirs.data_identity:
        return True
    # Both hashes depend on how seqexp encodes data, so between two versions they prove nothing.
    if mine.seqexp_sha256 == theirs.seqexp_sha256:
        return False
    files = {start.data_source for start in (*run.starts, *other.starts) if start.data_source}
    return len(files) <= 1 and _how_read(run) == _how_read(other)


def _how_read(run: Run) -> tuple[dict[str, Any], list[Any]]:
    """The dataset's settings, and the sizes of the splits that they gave."""
    settings = {
        key: value
        for key, value in run.settings.items()
        if key.startswith("dataset.") and value is not None
        if not is_under(key, ("dataset.root", "dataset.suggests"))
    }
    return settings, [training.result.splits for training in run.trainings]
