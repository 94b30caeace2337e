"""Ridge regression in closed form, tuned and calibrated by leaving each group out in turn."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqexp.data.copies import InputHasher
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Input
from seqexp.tasks.baselines.learners import Learner, Linear
from seqexp.utils.randomness import generator

_PENALTIES = np.logspace(-4, 3, 15)
"""For features whose variances sum to 1."""
_LEAST_BLOCK = 4096
_LEAST_GROUPS = 5
_FLOOR = 0.05
"""This share of the usual deviation is added to each feature's, lest a rare one grow large."""
_CONSTANT = 100.0
"""A feature for the intercept, which is so large that the penalty hardly touches it."""


class Part(NamedTuple):
    """Features that share a penalty.

    Attributes:
        rows: From sorted indices of items to their (n, F) features.
        emphasis: (F,) each feature's scale once it is standardised. Larger is penalised less.
            With None, the features keep their relative sizes.
    """

    rows: Callable[[np.ndarray], np.ndarray]
    emphasis: np.ndarray | None


class Solution(NamedTuple):
    """The model gives logits or numbers. `loss` is that of its left-out predictions."""

    model: Linear
    penalty: float
    loss: float


def groups_of(corpus: Corpus, source: Input) -> np.ndarray:
    """A number for each sequence, which those of one group share, and so do copies."""
    has_groups = "group" in corpus.texts
    names = corpus.all_texts("group") if has_groups else list(map(str, range(len(corpus))))
    hasher = InputHasher(source, None)
    hasher.add(corpus, False)
    if not (copies := hasher.copies()).are_few_inputs():
        names = copies.joined(names, _LEAST_GROUPS)
    distinct, groups = np.unique(names, return_inverse=True)
    return groups if len(distinct) >= _LEAST_GROUPS else np.arange(len(corpus))


def solve(
    parts: Sequence[Part], labels: np.ndarray, groups: np.ndarray, learner: Learner
) -> Solution:
    """Fit each part to all N items, and weigh the parts by their left-out predictions.

    It holds one block of items at a time, so memory does not grow with N. The first block is a
    random sample. It gives the features' scales and the left-out predictions.
    """
    width = max(len(part.emphasis) for part in parts if part.emphasis is not None)
    count = -(-len(labels) // max(_LEAST_BLOCK, width))
    blocks = list(map(np.sort, np.array_split(_shuffled(groups), count)))
    sample, targets = blocks[0], learner.targets(labels)
    fits = [_fit(part, blocks, targets, groups[sample]) for part in parts]
    model, penalty, left_out = fits[0] if len(fits) == 1 else _stacked(fits, targets[sample])

    calibrated = learner.calibration(left_out, labels[sample], groups[sample])
    margins = calibrated(left_out)
    loss = learner.loss(learner.link(margins, labels[sample])(margins), labels[sample])
    model = Linear(model.weights @ calibrated.weights, calibrated(model.bias))
    return Solution(model, penalty, loss)


def _shuffled(groups: np.ndarray) -> np.ndarray:
    """The items in a random order. A group stays together unless it would crowd a block."""
    places = generator(0, 0, "ridge").permutation(len(groups)).argsort()
    _, first, group, sizes = np.unique(groups, True, True, True)
    is_small = sizes[group] <= _LEAST_BLOCK / _LEAST_GROUPS
    return np.where(is_small, places[first[group]], places).argsort(kind="stable")


class _Fit(NamedTuple):
    model: Linear
    penalty: float
    left_out: np.ndarray


def _stacked(fits: list[_Fit], targets: np.ndarray) -> _Fit:
    """The weighted sum of the fits whose left-out error is least. It has the first's penalty."""
    from scipy.optimize import lsq_linear

    mean = targets.mean(axis=0)
    centred = np.stack([fit.left_out - mean for fit in fits], axis=-1)
    votes = lsq_linear(centred.reshape(-1, len(fits)), (targets - mean).ravel(), (0.1, 2)).x
    weights = np.vstack([vote * fit.model.weights for vote, fit in zip(votes, fits, strict=True)])
    bias = mean + votes @ np.stack([fit.model.bias - mean for fit in fits])
    return _Fit(Linear(weights, bias), fits[0].penalty, mean + centred @ votes)


def _fit(part: Part, blocks: list[np.ndarray], targets: np.ndarray, groups: np.ndarray) -> _Fit:
    """`groups` are those of the first block."""
    sample, *others = blocks
    x = torch.tensor(part.rows(sample), dtype=torch.float64)
    mean, deviation = x.mean(dim=0), x.std(dim=0, correction=0)
    varies = deviation > 1e-6 * mean.abs()
    if part.emphasis is None:
        scale = varies / deviation.norm()
    else:
        scale = torch.tensor(part.emphasis) * varies
        scale /= scale.norm() * (deviation + _FLOOR * deviation[varies].median())

    def design(rows: Tensor) -> Tensor:
        return torch.nn.functional.pad(((rows - mean) * scale)[:, varies], (0, 1), value=_CONSTANT)

    x, y = design(x), torch.tensor(targets[sample])
    if not others and len(x) <= x.shape[1]:
        # With fewer rows than columns, the rows span the smaller basis.
        values, vectors = torch.linalg.eigh(x @ x.T)
        roots = values.clamp(min=1e-12).sqrt()
        rotated, moments = vectors * roots, roots[:, None] * (vectors.T @ y)
        penalty, left_out, weights = _best_penalty(rotated, y, groups, roots**2, moments)
        weights = x.T @ (vectors @ (weights / roots[:, None]))
    else:
        gram, moments = x.T @ x, x.T @ y
        for block in others:
            rows = design(torch.tensor(part.rows(block)))
            gram.addmm_(rows.T, rows)
            moments += rows.T @ torch.tensor(targets[block])
        values, vectors = torch.linalg.eigh(gram)
        del gram
        x, moments = x @ vectors, vectors.T @ moments
        penalty, left_out, weights = _best_penalty(x, y, groups, values, moments)
        weights = vectors @ weights

    slopes = weights.new_zeros(len(scale), y.shape[1])
    slopes[varies] = weights[:-1] * scale[varies, None]
    intercept = _CONSTANT * weights[-1] - mean @ slopes
    return _Fit(Linear(slopes.numpy(), intercept.numpy()), penalty, left_out)


def _best_penalty(
    x: Tensor, y: Tensor, groups: np.ndarray, values: Tensor, moments: Tensor
) -> tuple[float, np.ndarray, Tensor]:
    """The penalty with the least left-out squared error, its predictions, and its weights.

    Args:
        x: Some rows, in the basis in which all rows' Gram matrix is the diagonal `values`.
        moments: The product of all rows and their targets, in that basis.
    """
    order = groups.argsort()
    sizes = np.bincount(groups)[groups[order]]
    by_size = [torch.tensor(order[sizes == size]).view(-1, size) for size in np.unique(sizes)]
    trials = []
    for penalty in _PENALTIES:
        weights = moments / (values + penalty)[:, None]
        errors = y - x @ weights
        for members in by_size:
            rows = x[members].mul_((values + penalty).rsqrt())
            unexplained = torch.eye(members.shape[1]) - rows @ rows.mT
            errors[members] = torch.linalg.solve(unexplained, errors[members])
        trials.append((penalty, errors, weights))
    penalty, errors, weights = min(trials, key=lambda trial: float(trial[1].square().sum()))
    return float(penalty), (y - errors).numpy(), weights
