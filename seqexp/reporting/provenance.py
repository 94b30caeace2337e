"""The data, hardware and software with which runs were made, and where those differ."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from seqexp.errors import some
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.keys import format_value, loss_of
from seqexp.reporting.loading import Run
from seqexp.reporting.schemas import Environment

_COMPONENTS = ("dataset", "model", "task", "encoder")


def provenance(comparison: Comparison) -> dict[str, list[str]]:
    """The distinct commands, machines and versions of the runs, under their headings."""
    facts: dict[str, dict[str, None]] = {}
    for job in comparison.trainings:
        environment, git = job.environment, job.environment.git
        versions = environment.versions.items()
        own = {
            "Command": shlex.join(environment.command),
            "Hardware": "; ".join(dict.fromkeys(_machines(job))),
            "Versions": ", ".join(f"{name} {version}" for name, version in versions if version),
            "Commit": git.commit[:12] + " with uncommitted changes" * git.dirty if git else "",
            "Data fingerprint": environment.data_fingerprint[:16],
        }
        for name, fact in own.items():
            if fact:
                facts.setdefault(name, {})[fact] = None
    return {name: list(found) for name, found in facts.items()}


def shared_settings(comparison: Comparison) -> list[str]:
    first, *others = (job.settings for job in comparison.trainings)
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
    losses = differing(lambda job: [loss_of(job)])
    for what, listed, consequence in [
        ("data", data, "Check that this is meant."),
        ("hardware", differing(_machines), "Their times and memory do not compare."),
        ("software", _differing_software(comparison), "A difference may come from that."),
        ("what their loss measures", losses, "Their losses do not compare."),
    ]:
        if listed:
            yield f"The runs differ in {what}: {listed}. {consequence}"


def _differing(comparison: Comparison, kinds: Callable[[Run], Iterable[str]]) -> str:
    """Each kind with the arms that have it, or "" if there is only one kind."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for arm in comparison.arms:
        for kind in (kind for job in arm.jobs for kind in kinds(job)):
            labels[kind][arm.label] = None
    listed = [f"{kind} [{some(arms, 4)}]" for kind, arms in labels.items()]
    return "; ".join(listed) if len(listed) > 1 else ""


def _machines(job: Run) -> list[str]:
    """A resumed run may have had several."""
    return [
        f"{e.hardware.gpu or e.hardware.cpu}, {e.threads or '?'} thread(s), "
        f"{e.processes or '?'} process(es)"
        for e in _starts(job)
    ]


def _starts(job: Run) -> list[Environment]:
    return [e for run in job.trainings for e in (run.environment, *run.environment.resumed)]


def _fingerprint(jobs: Sequence[Run], job: Run) -> list[str]:
    """Runs with the same files and settings share one, though their CPUs may round differently.

    An older run knows the identity of its data only from a later start, or from a run like it.
    """

    def hashes(run: Run) -> set[str]:
        starts = [run.environment, *run.environment.resumed]
        known = {own for e in starts for own in (e.data_fingerprint, e.data_identity) if own}
        return known or {"?"}

    known, size = hashes(job), 0
    while len(known) > size:
        size = len(known)
        known = known.union(*(own for own in map(hashes, jobs) if own & known))
    first = next(other for other in jobs if hashes(other) & known)
    return [f"fingerprint {first.environment.data_fingerprint[:8] or '?'}"]


def _software(start: Environment, job: Run, mixed: bool) -> dict[str, str]:
    """The version of each piece of software that a run used.

    An older run has only one hash, of seqexp's code and the user's together. Beside such a run
    (`mixed`), that hash is compared between the runs that use the same classes.
    """
    targets = (job.settings.get(f"{group}._target_") for group in _COMPONENTS)
    own = [str(target) for target in targets if target and not str(target).startswith("seqexp.")]
    hashes = {"seqexp": start.seqexp_sha256 or ("" if own else start.code_sha256 or "?")}
    if own and mixed:
        hashes[f"seqexp with {', '.join(own)}"] = start.code_sha256
    hashes |= start.own_code_sha256
    return {
        "seqexp": start.versions.get("seqexp") or "",
        "torch": start.versions.get("torch") or "?",
        **{f"the code of {name} at": value[:8] for name, value in hashes.items()},
    }


def _differing_software(comparison: Comparison) -> str:
    """Each piece is compared only between the runs that use it."""
    mixed = not all(e.seqexp_sha256 for job in comparison.jobs for e in _starts(job))
    used = {job: [_software(e, job, mixed) for e in _starts(job)] for job in comparison.jobs}

    def versions(piece: str, job: Run) -> list[str]:
        return [f"{piece} {start[piece]}" for start in used[job] if start.get(piece)]

    pieces = dict.fromkeys(piece for starts in used.values() for start in starts for piece in start)
    return "; ".join(filter(None, (_differing(comparison, partial(versions, p)) for p in pieces)))
