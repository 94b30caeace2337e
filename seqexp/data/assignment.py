"""Each record's split, where seqexp chose it. A run stores this, and so keeps its splits."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.categorical import Categorical, object_array


class Assignment(NamedTuple):
    """The split of each record, in the order in which the reader gives them.

    Attributes:
        description: How each split that is not the files' own was made.
        warnings: What those splits could not keep apart.
    """

    splits: Categorical
    description: dict[str, str]
    warnings: list[str]

    def stored(self) -> dict[str, Any]:
        """Plain values, of less than a byte for each record."""
        codes = zlib.compress(self.splits.codes.astype("<u2").tobytes(), level=1)
        return {
            "names": self.splits.values.tolist(),
            "codes": b64encode(codes).decode(),
            "description": self.description,
            "warnings": self.warnings,
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], count: int) -> "Assignment | None":
        """None unless it is for `count` records."""
        codes = zlib.decompressobj().decompress(b64decode(stored["codes"]), 2 * count + 2)
        if len(codes) != 2 * count:
            return None
        splits = Categorical(object_array(stored["names"]), np.frombuffer(codes, "<u2"))
        return cls(splits, stored["description"], stored["warnings"])


def keeps_test(earlier: Mapping[str, Any] | None, later: Mapping[str, Any] | None) -> bool | None:
    """Whether all that one stored assignment tests was tested by an earlier one too.

    None if either is missing, or if they do not list the same number of records.
    """
    if not (earlier and later):
        return None
    count = len(zlib.decompress(b64decode(later["codes"]))) // 2
    then, now = (Assignment.from_stored(stored, count) for stored in (earlier, later))
    if then is None or now is None:
        return None
    return bool((then.splits.to_numpy()[now.splits.to_numpy() == "test"] == "test").all())
