"""Whether a column identifies an entity, such as a patient, or holds a category, such as a ward.

Entities are many and have few sequences each, and an entity's sequences often share their label.
A column's name settles what its values leave open.
"""

import re
from enum import IntEnum

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.labels import LabelColumn, is_present

MANY = 20
"""Fewer values than this are not taken for identifiers by their number or their order alone."""
_FEW = 10
"""Fewer values than this are categories, unless their column is named for entities."""

_ENTITY = re.compile(
    r"(patient|subject|participant|person|individual|respondent|user|account|customer|client"
    r"|member|student|employee|household|author|writer|speaker|animal)"
    r"(id|uuid|key|no|nr|num|number|code|name)?|(pat|pt|u?subj|cust|acct)(id|no)|pid|uid|mrn|ssn"
).fullmatch
_CATEGORIES = {
    *("ward", "department", "diagnosis", "type", "kind", "category", "class"),
    *("country", "region", "state", "city", "zip", "postcode"),
    *("age", "year", "month", "week", "day", "hour"),
}


class Evidence(IntEnum):
    """Why a column is taken to identify entities. Stronger reasons are greater."""

    NONE = 0
    OPEN = 1
    """It may as well be a category."""
    COUNT = 2
    LABELS = 3
    NAME = 4


def names_entity(name: str) -> bool:
    """True of `patient`, `PatientID` and `account_no`, and false of `account_type`."""
    return bool(_ENTITY("".join(_words(name))))


def names_category(name: str) -> bool:
    return not _CATEGORIES.isdisjoint(_words(name))


def evidence_for(name: str, column: LabelColumn, labels: np.ndarray) -> Evidence:
    """Judge a column that has one value for each sequence.

    Args:
        labels: Each sequence's label as a code, or -1 if it has none.
    """
    present = is_present(column)
    codes = Categorical.of(column[present]).codes
    sizes = np.bincount(codes)
    count = int(np.count_nonzero(sizes))
    # Two values are a flag, such as whether someone is a member.
    if count > 2 and names_entity(name):
        # A client may also be one of ios, android and web.
        is_vague = count < _FEW and len(_words(name)) == 1 and _are_words(column)
        return Evidence.OPEN if is_vague else Evidence.NAME
    # A value that a fifth of the sequences have, such as "none" or 0, is no entity's.
    rare = 5 * sizes[codes] < len(codes)
    if count < _FEW or rare.mean() < 0.5:
        return Evidence.NONE

    labelled = rare & (labels[present] >= 0)
    values, labels = codes[labelled], labels[present][labelled]
    agreement = _agreement(values, labels)
    decides = agreement > 0.5
    many = count >= MANY and count**2 > len(codes)
    if not isinstance(column, Categorical):
        # A measurement may decide the label too, but then similar values have similar labels.
        decides = decides and _smoothness(values, labels) < agreement / 2
        many = many and decides
    if names_category(name):
        return Evidence.OPEN if many and decides else Evidence.NONE
    if many or _words(name)[-1:] in (["id"], ["uuid"]):
        return Evidence.LABELS if decides else Evidence.COUNT
    return Evidence.OPEN if decides else Evidence.NONE


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _are_words(column: LabelColumn) -> bool:
    return isinstance(column, Categorical) and not re.search(r"\d", "".join(column.values))


def _pairs(keys: np.ndarray) -> float:
    """The number of ordered pairs of entries with the same key."""
    counts = np.unique(keys, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1))


def _agreement(values: np.ndarray, labels: np.ndarray) -> float:
    """Cohen's kappa between the labels of sequences with one value, or 0 if it may be chance."""
    repeats = len(values) - np.count_nonzero(np.bincount(values))
    if not repeats:
        return 0
    by_chance = 1 - _pairs(labels) / (len(labels) * (len(labels) - 1))
    differing = 1 - _pairs(values.astype(np.int64) << 32 | labels) / _pairs(values)
    # The disagreements must fall short of those expected by three standard deviations.
    is_clear = repeats * (by_chance - differing) > 3 * np.sqrt(repeats * by_chance)
    return 1 - differing / by_chance if is_clear else 0


def _smoothness(values: np.ndarray, labels: np.ndarray) -> float:
    """The correlation between the mean labels of neighbouring values."""
    counts = np.bincount(values)
    means = np.bincount(values, labels)[counts > 0] / counts[counts > 0]
    return float(1 - np.mean(np.diff(means) ** 2) / (2 * means.var()))
