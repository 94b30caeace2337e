"""The labelled sequences or tokens of test outputs, for the metrics that are no sums over them.

A fold's AUROC ranks its own items alone, so that of several folds is worked out afresh.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from statistics import mode
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, TypeAdapter

from seqexp.data.labels import Key, code_of
from seqexp.metrics.calibration import Calibration
from seqexp.metrics.pseudovalues import Influence, auprc, auroc, pseudovalues

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Labels = list[tuple[str, ...]]
"""Each item's one class, or its set of labels."""


class _Row(BaseModel):
    """A list holds a class for each token, or else a set, whose row has `sets_right`."""

    reference: str | list[str | None] | None
    prediction: str | list[str]
    probabilities: dict[str, float | list[float]] = {}
    positive: str | None = None
    sets_right: int | None = None
    targets: int = 1

    def items(self) -> list[tuple[Any, Any]]:
        """Each one's true and chosen labels. The first is None where it is unlabelled."""
        if self.sets_right is not None:
            return [(tuple(self.reference or ()) if self.targets else None, tuple(self.prediction))]
        if isinstance(self.reference, list):
            pairs: Any = zip(self.reference, self.prediction, strict=True)
        else:
            pairs = [(self.reference, self.prediction)]
        return [(None if true is None else (true,), (chosen,)) for true, chosen in pairs]


@dataclass(frozen=True)
class Items:
    """The labelled items of `count` test sequences.

    Attributes:
        sequence: (items,) the index of each item's sequence.
        probs: (items, classes), which may have no classes.
    """

    count: int
    sequence: np.ndarray
    true: Labels
    chosen: Labels
    classes: list[str]
    probs: np.ndarray
    positive: str | None
    are_sets: bool

    @classmethod
    def of(cls, lines: Sequence[Mapping[str, Any]]) -> "Items | None":
        """The items of test outputs, or None for another form, such as a user's task may have."""
        try:
            rows = TypeAdapter(list[_Row]).validate_python(lines)
            classes = list(rows[0].probabilities)
            each = [row.items() for row in rows]
            items = list(chain.from_iterable(each))
            columns = [np.hstack([row.probabilities[name] for row in rows]) for name in classes]
            probs = np.array(columns, float).reshape(len(classes), len(items)).T
        except (ValueError, KeyError, IndexError):
            return None
        labelled = np.array([true is not None for true, _ in items], bool)
        sequence = np.repeat(np.arange(len(rows)), list(map(len, each)))[labelled]
        true, chosen = ([item[side] for item in items if item[0] is not None] for side in (0, 1))
        are_sets = rows[0].sets_right is not None
        return cls(
            len(rows), sequence, true, chosen, classes, probs[labelled], rows[0].positive, are_sets
        )

    @classmethod
    def pooled(cls, folds: Sequence["Items"]) -> "Items":
        """All the folds' items. A class that a fold never trained on has probability 0 there."""
        folds = _spelled_alike(folds)
        ranked = all(fold.classes for fold in folds)
        classes = list(dict.fromkeys(name for fold in folds for name in fold.classes if ranked))
        blocks = [np.zeros((len(fold.true), len(classes))) for fold in folds]
        if ranked:
            for fold, block in zip(folds, blocks, strict=True):
                block[:, list(map(classes.index, fold.classes))] = fold.probs
        positives = [fold.positive for fold in folds]
        # A fold that lacks a third class has chosen a positive one, where the whole has none.
        has_positive = ranked and (len(classes) <= 2 or len(set(positives)) == 1)
        starts = np.cumsum([0, *(fold.count for fold in folds)])
        return cls(
            count=int(starts[-1]),
            sequence=np.concatenate([f.sequence + s for f, s in zip(folds, starts, strict=False)]),
            true=[labels for fold in folds for labels in fold.true],
            chosen=[labels for fold in folds for labels in fold.chosen],
            classes=classes,
            probs=np.concatenate(blocks),
            positive=mode(positives) if has_positive else None,
            are_sets=folds[0].are_sets,
        )

    def _respelled(self, spell: Callable[[str], str]) -> "Items":
        known = {labels: tuple(map(spell, labels)) for labels in {*self.true, *self.chosen}}
        return replace(
            self,
            true=[known[labels] for labels in self.true],
            chosen=[known[labels] for labels in self.chosen],
            classes=list(map(spell, self.classes)),
            positive=self.positive and spell(self.positive),
        )

    @cached_property
    def names(self) -> list[str]:
        """The classes, and then any other labels."""
        others = set().union(*self.true, *self.chosen) - set(self.classes)
        return [*self.classes, *sorted(others)]

    def _matrix(self, labels: Labels) -> "csr_array":
        from scipy.sparse import csr_array

        indices = {name: index for index, name in enumerate(self.names)}
        columns = np.array([indices[name] for item in labels for name in item], np.int64)
        content = np.ones(len(columns)), columns, np.cumsum([0, *map(len, labels)])
        return csr_array(content, (len(labels), len(indices)))

    def columns(self) -> dict[str, np.ndarray]:
        """Each sequence's pseudo-values. Without probabilities, only those of `macro_f1`."""
        true = self._matrix(self.true)
        measures = {"macro_f1": [_macro_f1(true, self._matrix(self.chosen))] if true.nnz else []}
        if self.classes:
            sought = [c for c, name in enumerate(self.classes) if self.positive in (None, name)]
            flags = {c: true[:, [c]].toarray()[:, 0] > 0 for c in sought}
            defined = {c: has for c, has in flags.items() if has.any() and not has.all()}
            for name, measure in {"auroc": auroc, "auprc": auprc}.items():
                measures[name] = [measure(has, self.probs[:, c]) for c, has in defined.items()]
        return {
            f"{name}_pseudovalue": pseudovalues(influences, self.sequence, self.count)
            for name, influences in measures.items()
        }

    def calibration(self) -> Calibration | None:
        if self.are_sets or not self.probs.size:
            return None
        positive = self.classes.index(self.positive) if self.positive in self.classes else None
        return Calibration.of(self._matrix(self.true).indices, self.probs, self.classes, positive)


def _spelled_alike(folds: Sequence[Items]) -> Sequence[Items]:
    """Each fold spells a class as its own training part does, such as "Low" or "low"."""
    if any(len({*map(code_of, fold.names)}) < len(fold.names) for fold in folds):
        return folds  # These labels are told apart by their spelling.
    first: dict[Key, str] = {}
    return [fold._respelled(lambda name: first.setdefault(code_of(name), name)) for fold in folds]


def _macro_f1(true: "csr_array", chosen: "csr_array") -> Influence:
    """The mean over the labels that occur on either side, from (items, labels) of 0 and 1."""
    right, either = true.multiply(chosen), true + chosen
    both = either.sum(axis=0)
    shares = 1 / np.maximum(1, both)
    f1 = 2 * right.sum(axis=0) * shares
    slopes = 2 * right @ shares - either @ (f1 * shares)
    return f1[both > 0].mean(), slopes / np.count_nonzero(both)
