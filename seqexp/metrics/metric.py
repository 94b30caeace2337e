"""A metric that a user adds to any head."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Metric:
    """A sum over sequences, divided by a count. The constructor takes its config keys.

    A subclass sets `higher_is_better`, and defines `measure`, `score` or both.
    """

    higher_is_better: bool
    rate: bool = False
    """Whether it lies in 0 to 1, and is shown in percent."""

    def score(self, head: Any, *arguments: Any) -> Any:
        """Optional: a tensor with an entry for each token or sequence, for `measure`.

        Args:
            head: The head, or the custom task.
            arguments: What its `loss` takes: `y, batch`, or else `y, lengths, batch`.
        """
        return None

    def measure(self, sequence: Mapping[str, Any]) -> float | tuple[float, float]:
        """One sequence's sum, or its sum and its count. The count is otherwise its targets.

        Args:
            sequence: Its row of `test_outputs.jsonl`, and under `score` its part of what that
                method gave.
        """
        return float(np.sum(sequence["score"], dtype=np.float64))
