"""The outcome of one check, and what the checks share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from seqexp.errors import SeqexpError
from seqexp.models.trials import eagerly, plain_pytorch


@dataclass(frozen=True)
class Finding:
    """`gap` is a difference that the promise says is zero, up to `tolerance` for rounding."""

    promise: str
    claim: str
    gap: float
    tolerance: float = 1e-5
    cause: str = ""
    """What the component did wrong, where that is known."""
    needed: bool = True
    """Whether the run that is checked relies on the claim."""

    @property
    def holds(self) -> bool:
        return self.gap <= self.tolerance


def measure(
    promise: str,
    claim: str,
    gaps: Callable[[], Iterable[float]],
    tolerance: float = 1e-5,
    dropout: bool = False,
) -> Finding:
    """The largest of the gaps. A component that raises has broken the claim too."""
    try:
        with eagerly() if dropout else plain_pytorch():
            return Finding(promise, claim, max(gaps()), tolerance)
    except SeqexpError:
        raise
    except Exception as error:
        return Finding(promise, claim, math.inf, tolerance, f"It raises {error!r}.")
