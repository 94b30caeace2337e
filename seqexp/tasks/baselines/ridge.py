"""Ridge regression in closed form, tuned and calibrated by leaving each sequence out in turn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqexp.tasks.baselines.learners import Learner, Linear
from seqexp.utils.randomness import generator

_PENALTIES = np.logspace(-4, 3, 15)
"""For features whose variances sum to 1."""
_LEAST_BLOCK = 4096
_FLOOR = 0.05
"""This share of the usual deviation is added to each feature's, lest a rare one grow large."""
_CONSTANT = 100.0
"""A feature for the intercept, which is so large that the penalty hardly touches it."""


class Solution(NamedTuple):
    """The model gives logits or numbers. `loss` is that of its leave-one-out predictions."""

    model: Linear
    penalty: float
    loss: float


def solve(
    features: Callable[[np.ndarray], np.ndarray],
    labels: np.ndarray,
    learner: Learner,
    emphasis: np.ndarray,
) -> Solution:
    """Fit all N items, of which it holds one block at a time, so memory does not grow with N.

    The first block is a random sample. It gives the features' scales and the left-out predictions.

    Args:
        features: From sorted indices of `labels` to those items' (n, F) rows.
        learner: Says what the labels are.
        emphasis: (F,) each feature's scale once it is standardised. Larger is penalised less.
    """
    order = generator(0, 0, "ridge").permutation(len(labels))
    count = -(-len(labels) // max(_LEAST_BLOCK, len(emphasis)))
    sample, *others = map(np.sort, np.array_split(order, count))
    x = torch.tensor(features(sample), dtype=torch.float64)
    mean, deviation = x.mean(dim=0), x.std(dim=0, correction=0)
    varies = deviation > 1e-6 * mean.abs()
    scale = torch.tensor(emphasis) * varies
    scale /= scale.norm() * (deviation + _FLOOR * deviation[varies].median())
    scale = scale.where(varies, 0)

    def design(rows: Tensor) -> Tensor:
        return torch.nn.functional.pad(((rows - mean) * scale)[:, varies], (0, 1), value=_CONSTANT)

    x, y = design(x), torch.tensor(learner.targets(labels[sample]))
    if not others and len(x) <= x.shape[1]:
        # With fewer rows than columns, the rows span the smaller basis.
        values, vectors = torch.linalg.eigh(x @ x.T)
        roots = values.clamp(min=1e-12).sqrt()
        rotated, moments = vectors * roots, roots[:, None] * (vectors.T @ y)
        penalty, left_out, weights = _best_penalty(rotated, y, roots**2, moments)
        weights = x.T @ (vectors @ (weights / roots[:, None]))
    else:
        gram, moments = x.T @ x, x.T @ y
        for block in others:
            rows = design(torch.tensor(features(block)))
            gram.addmm_(rows.T, rows)
            moments += rows.T @ torch.tensor(learner.targets(labels[block]))
        values, vectors = torch.linalg.eigh(gram)
        penalty, left_out, weights = _best_penalty(x @ vectors, y, values, vectors.T @ moments)
        weights = vectors @ weights

    slopes = weights.new_zeros(len(scale), y.shape[1])
    slopes[varies] = weights[:-1] * scale[varies, None]
    intercept = _CONSTANT * weights[-1] - mean @ slopes
    calibrated = learner.calibration(left_out, labels[sample])
    margins = calibrated(left_out)
    loss = learner.loss(learner.link(margins, labels[sample])(margins), labels[sample])
    model = Linear(slopes.numpy() @ calibrated.weights, calibrated(intercept.numpy()))
    return Solution(model, penalty, loss)


def _best_penalty(
    x: Tensor, y: Tensor, values: Tensor, moments: Tensor
) -> tuple[float, np.ndarray, Tensor]:
    """The penalty with the least left-out squared error, its predictions, and its weights.

    Args:
        x: Some rows, in the basis in which all rows' Gram matrix is the diagonal `values`.
        moments: The product of all rows and their targets, in that basis.
    """
    inverses = 1 / (values + torch.tensor(_PENALTIES)[:, None])
    leverages = inverses @ x.square().T
    trials = []
    for penalty, inverse, leverage in zip(_PENALTIES, inverses, leverages, strict=True):
        weights = inverse[:, None] * moments
        trials.append((penalty, (y - x @ weights) / (1 - leverage[:, None]), weights))
    penalty, errors, weights = min(trials, key=lambda trial: float(trial[1].square().sum()))
    return float(penalty), (y - errors).numpy(), weights
