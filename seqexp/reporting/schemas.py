"""What a report expects of a run's files, which may have been edited or damaged."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from seqexp.errors import SeqexpError

T = TypeVar("T")

Number = Annotated[float, Field(allow_inf_nan=False)] | None
"""A run writes null for a number that is not finite."""
Natural = Annotated[int, Field(ge=0, lt=2**63)]


class Outcome(BaseModel):
    """The part of `result.json` that any run has."""

    status: str = "interrupted"
    error: str | None = None
    interrupted_by: str | None = None
    steps: Natural = 0
    overrides: list[str] = []


class Split(BaseModel):
    sequences: Natural
    tokens: Natural = 0


class Baseline(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Number]
    name: str


class SetResult(BaseModel, extra="allow"):
    """The metrics of one of several test sets."""

    __pydantic_extra__: dict[str, Number]
    sequences: Natural
    baseline: Baseline | None = None


class Bin(BaseModel, extra="allow"):
    """The test metrics of the positions, or of the sequence lengths, from `first` to `last`."""

    __pydantic_extra__: dict[str, Number]
    first: Annotated[Natural, Field(gt=0)]
    last: Annotated[Natural, Field(gt=0)]
    sequences: Natural | None = None


class Repeats(BaseModel):
    """The test sequences that also occur in training. `test` has the figures without them."""

    sequences: Natural = 0
    test: dict[str, Number] = {}
    test_sets: dict[str, "Repeats"] = {}

    def on(self, test_set: str) -> "Repeats":
        return self.test_sets.get(test_set, Repeats())


class Declared(BaseModel):
    """What a user's metric declares."""

    columns: tuple[str, str]
    higher_is_better: bool | None
    rate: bool = False


class Result(BaseModel):
    """A finished run's `result.json`."""

    data: str
    monitor: str
    steps: Natural
    tokens: Natural
    parameters: Natural
    valid: dict[str, Number]
    test: dict[str, Number]
    loss: tuple[str | None, list[str]] = Field((None, []), alias="loss_measures")
    metrics: dict[str, Declared] = {}
    baselines: list[Baseline] = []
    baseline_notes: dict[str, list[str]] = {}
    repeats: Repeats = Repeats()
    warnings: list[str] = []
    test_sets: dict[Annotated[str, Field(pattern=r"^[^/\\\x00]+$")], SetResult] = {}
    by_position: list[Bin] = []
    by_length: list[Bin] = []
    splits: dict[str, Split] = {}
    held_out: dict[str, str] = {}
    notes: dict[str, dict[str, int]] = {}
    training_length: Natural = 0
    stale_gradients: bool = False
    best_step: Natural = 0
    refit: dict[str, Number] = {}
    weights_sha256: str = ""
    flops_per_token: Number = None
    flops_length: Natural = 0
    padding: Number = None
    train_seconds: Number = None
    tokens_per_second: Number = None
    peak_memory_bytes: Number = None
    process_memory_bytes: Number = None


class Hardware(BaseModel):
    cpu: str = "unknown hardware"
    gpu: str | None = None


class Git(BaseModel):
    commit: str
    dirty: bool

    def __str__(self) -> str:
        return self.commit[:12] + (" with uncommitted changes" if self.dirty else "")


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
    seqexp_sha256: str = ""
    own_code_sha256: dict[str, str] = {}
    data_source: str = ""
    data_grouped_by: str | None = None
    data_identity: str = ""
    data_fingerprint: str = ""
    resumed: list["Environment"] = []


class Line(BaseModel, extra="allow"):
    """A line of `metrics.jsonl`."""

    __pydantic_extra__: dict[str, Number]
    split: str
    step: Natural
    tokens: Natural
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    targets: Natural = 0


def validate(path: Path, content: Any, kind: type[T], key: str = "") -> T:
    """Return a file's content as a `kind`. A list is the file's lines, or their `key` values."""
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        keys = [*first["loc"], key]
        line = ""
        if isinstance(content, list) and first["loc"]:
            line = f", line {int(keys.pop(0)) + 1}"
        name = ".".join(str(part) for part in keys if part != "") or "it"
        fault = "is missing" if first["type"] == "missing" else "is not as seqexp writes it"
        raise SeqexpError(f"{path}{line}: {name} {fault}. Restore the file.") from error
