"""Whether a column identifies an entity, such as a patient, or holds a category, such as a ward.

Entities are many and have few sequences each, and an entity's sequences often share their label.
A column's name settles what its values leave open.
"""

import re
from enum import IntEnum

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.labels import LabelColumn, is_present, keys_of

MANY = 20
"""Fewer values than this are not taken for identifiers by their number or their order alone."""
_FEW = 10
"""Fewer values than this are categories, unless their column is named for entities."""
FEW_EACH = 5
"""A value that more sequences share than this, on average, may as well be a category."""

_ENTITY = re.compile(
    r"(patient|subject|participant|person|individual|respondent|user|account|customer|client"
    r"|member|student|employee|household|author|writer|speaker|animal)"
    r"(id|uuid|key|no|nr|num|number|code|name)?|(pat|pt|u?subj|cust|acct)(id|no)|pid|uid|mrn|ssn"
).fullmatch
_CATEGORIES = {
    *("ward", "department", "type", "kind", "category", "class"),
    *("diagnosis", "dx", "icd", "icd9", "icd10", "drg"),
    *("country", "region", "state", "city", "zip", "postcode"),
    *("age", "dose", "year", "month", "week", "day", "hour"),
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
    is_text = isinstance(column, Categorical)
    # A measurement may decide the label too, but then similar values have similar labels.
    if agreement and not is_text and smoothness(values, labels) > agreement / 2:
        agreement = 0
    decides = agreement > 0.5
    is_id = _words(name)[-1:] in (["id"], ["uuid"])
    if names_category(name):
        return Evidence.OPEN if is_id and decides else Evidence.NONE
    seldom_recur = count >= MANY and sizes[codes[rare]].mean() <= FEW_EACH
    if is_id or (seldom_recur and (is_text or decides)):
        return Evidence.LABELS if decides else Evidence.COUNT
    may_leak = decides or (agreement > 0.2 and count**2 > len(codes))
    return Evidence.OPEN if may_leak else Evidence.NONE


def count_rows(*columns: LabelColumn) -> int:
    """The number of distinct rows that these columns make."""
    keys = keys_of(columns[0])
    for column in columns[1:]:
        one, other = (np.unique(each, return_inverse=True)[1] for each in (keys, keys_of(column)))
        keys = one << 32 | other
    return len(np.unique(keys))


def are_paired(one: LabelColumn, other: LabelColumn) -> bool:
    """Whether each value of one goes with a single value of the other, both ways."""
    return count_rows(one) == count_rows(other) == count_rows(one, other)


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


def smoothness(values: np.ndarray, labels: np.ndarray) -> float:
    """The correlation between the mean labels of neighbouring values."""
    counts = np.bincount(values)
    means = np.bincount(values, labels)[counts > 0] / counts[counts > 0]
    varies = len(means) > 1 and means.var() > 0
    return float(1 - np.mean(np.diff(means) ** 2) / (2 * means.var())) if varies else 0
