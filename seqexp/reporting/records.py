"""What a report reads of a run's JSON files, checked, since they may have been edited."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from seqexp.errors import SeqexpError

T = TypeVar("T")

Figure = Annotated[float, Field(allow_inf_nan=False)] | None
"""A run writes null for a figure that is not finite."""
Whole = Annotated[int, Field(ge=0, lt=2**63)]


class Outcome(BaseModel):
    """The part of `result.json` that any run has."""

    status: str = "interrupted"
    error: str | None = None
    interrupted_by: str | None = None
    steps: Whole = 0
    overrides: list[str] = []


class Split(BaseModel):
    sequences: Whole


class Baseline(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Figure]
    name: str


class Result(BaseModel):
    """A finished run's `result.json`."""

    data: str
    monitor: str
    steps: Annotated[Whole, Field(gt=0)]
    tokens: Whole
    valid: dict[str, Figure]
    test: dict[str, Figure]
    baseline: Baseline | None = None
    splits: dict[str, Split] = {}
    held_out: dict[str, str] = {}
    notes: dict[str, dict[str, int]] = {}
    parameters: Whole = 0
    best_step: Whole = 0
    weights_sha256: str = ""
    padding: Figure = None
    train_seconds: Figure = None
    tokens_per_second: Figure = None
    peak_memory_bytes: Figure = None

    @property
    def metrics(self) -> list[str]:
        return [name for name in self.test if name not in ("targets", "joined")]


class Hardware(BaseModel):
    cpu: str = "unknown hardware"
    gpu: str | None = None


class Git(BaseModel):
    commit: str
    dirty: bool


class Environment(BaseModel):
    """`environment.json`. Each later start of a resumed run is in `resumed`."""

    command: list[str] = []
    overrides: list[str] = []
    started: str = ""
    versions: dict[str, str | None] = {}
    hardware: Hardware = Hardware()
    threads: int | None = None
    processes: int | None = None
    git: Git | None = None
    code_sha256: str = ""
    data_identity: str = ""
    data_fingerprint: str = ""
    resumed: list["Environment"] = []


class Line(BaseModel, extra="allow"):
    """One of `metrics.jsonl`."""

    __pydantic_extra__: dict[str, Figure]
    split: str
    step: Whole
    tokens: Whole
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    targets: Whole = 0


def checked(path: Path, content: Any, kind: type[T], key: str = "") -> T:
    """`content` as a `kind`. A list is the file's lines, or their values of `key`."""
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        keys, place = [*first["loc"], key], ""
        if isinstance(content, list) and first["loc"]:
            place = f", line {int(keys.pop(0)) + 1}"
        name = ".".join(str(part) for part in keys if part != "") or "it"
        fault = "is missing" if first["type"] == "missing" else "is not as seqexp writes it"
        raise SeqexpError(f"{path}{place}: {name} {fault}. Restore the file.") from error
