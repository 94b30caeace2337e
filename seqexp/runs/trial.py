"""`trial.json`: how a run fared among the values that a sweep tried for its tuned keys."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from seqexp.runs.directory import DamagedFile, RunDirectory

TRIAL = "trial.json"

Outcome = Literal["won", "lost", "stopped", "failed"]


class Trial(BaseModel):
    """One value for each tuned key, trained on the first seed.

    Attributes:
        outcome: One that `lost` trained to its end, and one that was `stopped` did not.
        valid: The monitored metric of its chosen checkpoint, if it trained to its end.
        early: Its best validation in the first stage, which took the `share` of its budget.
    """

    values: dict[str, Any]
    outcome: Outcome
    monitor: str = ""
    valid: float | None = None
    early: float | None = None
    share: float = 0.0

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None for a run that is no trial."""
        content = RunDirectory(folder).read_stored(folder / TRIAL)
        try:
            return cls.model_validate(content) if content else None
        except ValidationError as error:
            raise DamagedFile(f"{folder / TRIAL} is damaged. Repeat its sweep.") from error

    def write(self, folder: Path) -> None:
        RunDirectory(folder).write_json(folder / TRIAL, self.model_dump())
