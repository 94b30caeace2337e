"""Which config keys tell runs apart, and how their values are written."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from seqexp.reporting.jobs import CODE, Job, Run
from seqexp.runs.resume import is_mere_suggestion, is_under

T = TypeVar("T")

# A group's defaults may read those of the groups before it.
GROUPS = ("dataset", "model", "batching", "optim", "trainer", "task", "encoder")
STRATEGIES = ("padded", "packed", "bucketed", "chunked", "stateful")
IGNORED = (
    "seed",
    "logger",
    "trainer.max_time",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
    "trainer.log_every",
)


def varied_keys(jobs: Sequence[Job]) -> list[str]:
    """The keys that the user varied, without those that merely follow from them.

    A key that some command line set is always named, and so is a group that the dataset does
    not pick. Any other is named only if it tells apart runs that those do not. The user's
    code counts as a key, which is named if any class ran in two versions.
    """
    given = {override.partition("=")[0].lstrip("+~") for job in jobs for override in job.overrides}
    given |= set(GROUPS) - {"task", "encoder"}
    every = dict.fromkeys(key for job in jobs for key in job.settings if key != CODE)
    differing = [key for key in every if not is_under(key, IGNORED) and _kinds(jobs, [key]) > 1]
    keys = [key for key in differing if key in given]
    for key in sorted(differing, key=_rank):
        follows = all(is_mere_suggestion(key, job.settings) for job in jobs)
        if not follows and _kinds(jobs, [*keys, key]) > _kinds(jobs, keys):
            keys.append(key)
    versions = {item for job in jobs for item in job.code.items()}
    is_edited = len(versions) > len(dict(versions))
    return [*sorted(keys, key=_rank), *([CODE] if is_edited else [])]


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def loss_of(job: Run) -> str:
    """The settings that fix what a run's loss measures."""
    name, names = job.result.loss
    keys = [k for k, v in job.settings.items() if v is not None and is_under(k, tuple(names))]
    return f"{name or job.settings['task']} {assignments(job.settings, keys)}".rstrip()


def _kinds(jobs: Sequence[Job], keys: Sequence[str]) -> int:
    return len({format_values(job.settings, keys) for job in jobs})


def _rank(key: str) -> tuple[bool, int]:
    group = key.partition(".")[0]
    return "." in key, GROUPS.index(group) if group in GROUPS else len(GROUPS)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def format_value(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        words = (json.dumps(v, ensure_ascii=False) if _needs_quotes(v) else v for v in value)
        return f"[{','.join(map(format_value, words))}]"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def _needs_quotes(value: Any) -> bool:
    return isinstance(value, str) and not re.fullmatch(r"[^][,\"'\s]+", value)


def format_values(settings: Mapping[str, Any], keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(format_value(settings.get(key)) for key in keys)


def assignments(settings: Mapping[str, Any], keys: Iterable[str]) -> str:
    return " ".join(f"{key}={format_value(settings.get(key))}" for key in keys)


def means(text: str, value: Any) -> bool:
    """Whether the user's `text` names this value: 1e-3 names 0.001."""
    try:
        return format_value(value) in (text, text.lower()) or float(text) == value
    except ValueError:
        return False
