"""What a folder already holds, and what may differ between a run and its continuation."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from seqexp.errors import SeqexpError, some
from seqexp.runs.directory import RunDirectory
from seqexp.settings import AUTO

if TYPE_CHECKING:
    from seqexp.runs.checkpoints import Checkpoints

log = logging.getLogger(__name__)

_BUDGETS = ("trainer.epochs", "trainer.total_tokens")
STOPPING = ("trainer.max_steps", "trainer.patience", *_BUDGETS)
"""A finished run goes on only if one of these changes."""
INCIDENTAL = (
    "dataset.root",
    "trainer.device",
    "trainer.threads",
    "trainer.accumulate",
    "trainer.compile",
    "trainer.max_time",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
    "trainer.log_every",
    "logger",
    "choices",
)
"""These change no result beyond rounding. The data itself is compared by its provenance."""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_under(key: str, names: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def allowed_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each key that differs, or a refusal that names the differences."""
    before, after = flatten(old), flatten(new)
    changes: dict[str, tuple[Any, Any]] = {
        key: (before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key) and ".suggests." not in key
    }
    refused = [
        f"{key} was {before.get(key, 'not set')} and is now {after.get(key, 'not set')}"
        for key, (was, now) in changes.items()
        if not is_under(key, STOPPING + INCIDENTAL) or (key in _BUDGETS and not _grew(was, now))
    ]
    if refused:
        raise SeqexpError(
            f"This directory holds a run with other settings: {some(refused)}. Change them "
            "back, or choose another hydra.run.dir."
        )
    return changes


def _grew(was: object, now: object) -> bool:
    return isinstance(was, int) and isinstance(now, int) and now > was


def _is_past_first_save(progress: Mapping[str, Any], trainer: Mapping[str, Any]) -> bool:
    every = trainer.get("validate_every")
    return bool(progress["epoch"] > 1 or (every and progress["steps"] > every))


@dataclass(frozen=True)
class Earlier:
    """The work that a folder holds.

    Attributes:
        last: The checkpoint to go on from.
        best: The best checkpoint, which is read only where there is no `last`.
        done: Whether the run is finished, and the config asks for no more.
    """

    last: dict[str, Any] | None = None
    best: dict[str, Any] | None = None
    result: dict[str, Any] = field(default_factory=dict)
    done: bool = False

    @property
    def finished(self) -> bool:
        return self.result.get("status") == "finished"

    @classmethod
    def find(
        cls, directory: RunDirectory, checkpoints: "Checkpoints", config: Mapping[str, Any]
    ) -> "Earlier":
        """Refuses a config under which any of that work would be overwritten."""
        last = checkpoints.load_last()
        best = checkpoints.load_best() if last is None and checkpoints.best.exists() else None
        # Reading either file refuses one that is not a run's. A refused job may have no config.
        begun = last or best or directory.config.exists()
        if not begun and directory.read_json(directory.result).get("status") != "finished":
            return cls()
        stored, result = directory.read_config(), directory.salvage_json(directory.result)
        finished = result.get("status") == "finished"
        if not (last or best or finished):
            return cls()

        # Epochs that were left to the data can be raised from the number that was chosen.
        if config["trainer"].get("epochs") != AUTO == stored["trainer"].get("epochs"):
            stored["trainer"]["epochs"] = result.get("chosen", {}).get("trainer.epochs", AUTO)
        changes = allowed_changes(stored, config)
        # Only a checkpoint can tell whether another root holds the same data.
        unchecked = "dataset.root" in changes and not (last or best)
        more = changes.keys() & set(STOPPING)
        if finished and not unchecked and not more:
            return cls(last, best, result, done=True)
        if last is None:
            # A kill between the first two saves leaves a best.pt that a new start makes again.
            ended = finished or result.keys() & {"steps", "finished_before"}
            if (
                ended
                or more
                or not best
                or _is_past_first_save(best["progress"], stored["trainer"])
            ):
                again = f", or start from its weights with init_from={directory.path}" * bool(best)
                raise SeqexpError(
                    f"{directory.path} holds a trained run, but no last.pt to go on from. Choose "
                    f"another hydra.run.dir{again}."
                )
            return cls(best=best, result=result)

        progress, limit = last["progress"], config["trainer"].get("max_steps")
        if progress["best"] and not checkpoints.best.exists():
            raise SeqexpError(
                f"{checkpoints.best} is missing, and the run would end by testing it. Restore it, "
                "or choose another hydra.run.dir."
            )
        if isinstance(limit, int) and limit < progress["steps"]:
            raise SeqexpError(
                f"trainer.max_steps={limit}, but this run is already at step {progress['steps']}."
            )
        if "trainer.total_tokens" in changes:
            log.warning(
                "From %s tokens to %s: the schedule is stretched.", *changes["trainer.total_tokens"]
            )
        elif "trainer.epochs" in changes and config["trainer"].get("total_tokens"):
            log.warning("trainer.epochs has no effect on this run. Raise trainer.total_tokens.")
        elif "trainer.epochs" in changes:
            log.warning(
                "From %s epochs to %s: the schedule is stretched.", *changes["trainer.epochs"]
            )
        return cls(last, None, result)
