"""What the study compares, and on which corpora."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Corpus:
    name: str
    """It is trained by `experiment=study_NAME`."""
    root: str | None
    """Its place in the data folder. A synthetic one has none."""


@dataclass(frozen=True)
class Arm:
    name: str
    overrides: str
    same_gradient_as: "Arm | None" = None
    """Arms whose gradients are equal share one search for the learning rate."""


@dataclass(frozen=True)
class Comparison:
    arms: tuple[Arm, ...]
    """The first is the reference."""
    corpora: tuple[Corpus, ...]


REAL = (
    Corpus("events", "stackoverflow"),
    Corpus("tagging", "ud-irish"),
    Corpus("text", "ptb"),
    Corpus("music", "music/Nottingham.mat"),
    Corpus("speech", "an4"),
)
RECALL = Corpus("recall", None)

PACKED = Arm("packed", "batching=packed")
PADDED = Arm("padded", "batching=padded", PACKED)
_STRATEGIES = (Arm(name, f"batching={name}") for name in ("bucketed", "chunked", "stateful"))
_GRADIENTS = (
    Arm("recomputed", "batching=packed trainer.recompute_window=16", PACKED),
    Arm("truncated", "batching=stateful batching.window=16"),
)
_ORDERS = (
    Arm(name, f"batching=padded batching.order={name} batching.bin_size=100")
    for name in ("ascending", "descending", "sortagrad", "alternating", "fixed")
)

COMPARISONS = {
    "strategies": Comparison((PACKED, PADDED, *_STRATEGIES), REAL),
    "gradients": Comparison((PACKED, *_GRADIENTS), (*REAL, RECALL)),
    "orders": Comparison((PADDED, *_ORDERS), REAL),
}
