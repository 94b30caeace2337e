"""scikit-learn's linear models, one for each kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

Link = Callable[[np.ndarray], np.ndarray]
"""From (N, outputs) margins to predictions."""

_ABSENT = -30.0
"""The margin of a class that the training sample lacks."""
_COMMON = 30
"""The groups in which calibration must see a class before it may reorder the classes."""
_FLOOR = 1e-7
"""The least probability. Single precision can hold 1 minus this."""


class Linear(NamedTuple):
    """(features, outputs) weights, and a bias for each output."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, x: Any) -> np.ndarray:
        return x @ self.weights + self.bias


@dataclass(frozen=True)
class Learner(ABC):
    """A family of linear models, for sparse or dense features. Its fields go in the cache's key."""

    sparse: bool

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def outputs(self) -> int:
        return 1

    @abstractmethod
    def path(self, x: Any, y: np.ndarray) -> Iterator[tuple[str, Linear]]:
        """Fitted models with their settings, from the most regularised to the least."""

    def link(self, margins: np.ndarray, y: np.ndarray) -> Link:
        """The link function, which may be fitted to validation's margins and labels."""
        return lambda margins: margins[:, 0]

    @abstractmethod
    def loss(self, predictions: np.ndarray, y: np.ndarray) -> float: ...

    def targets(self, y: np.ndarray) -> np.ndarray:
        """The (N, outputs) numbers that least squares fits."""
        return y.reshape(len(y), -1).astype(float)

    def calibration(self, fitted: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Linear:
        """The map from held-out fits of `targets` to margins. `groups` were held out whole."""
        return Linear(np.eye(1), np.zeros(1))


@dataclass(frozen=True)
class Numbers(Learner):
    name = "ridge regression"

    def path(self, x: Any, y: np.ndarray) -> Iterator[tuple[str, Linear]]:
        from sklearn.linear_model import Ridge

        for alpha in np.logspace(2, -2, 9) if self.sparse else np.logspace(5, -2, 8):
            model = Ridge(alpha, max_iter=100).fit(x, y)
            yield f"alpha={alpha:.2g}", Linear(model.coef_[:, None], np.array([model.intercept_]))

    def loss(self, predictions: np.ndarray, y: np.ndarray) -> float:
        return float(np.mean((predictions - y) ** 2))


@dataclass(frozen=True)
class Ordinal(Numbers):
    """Predicts the rank, with normal errors. A class gets the mass nearest to its rank."""

    ranks: list[float]

    def path(self, x: Any, y: np.ndarray) -> Iterator[tuple[str, Linear]]:
        return super().path(x, np.array(self.ranks)[y])

    def link(self, margins: np.ndarray, y: np.ndarray) -> Link:
        from scipy.special import ndtr

        ranks = np.array(self.ranks)
        edges = np.concatenate([[-np.inf], (ranks[1:] + ranks[:-1]) / 2, [np.inf]])
        # One more error, of the ranks' spread, keeps a small split's deviation above 0.
        deviation = np.sqrt(np.append((margins[:, 0] - ranks[y]) ** 2, ranks.var()).mean())
        return lambda margins: _floored(np.diff(ndtr((edges - margins) / deviation)))

    def loss(self, predictions: np.ndarray, y: np.ndarray) -> float:
        return float(-np.log(predictions[np.arange(len(y)), y]).mean())


@dataclass(frozen=True)
class _Classifier(Learner):
    """A linear SVM for sparse features, where it is quicker and as good, or logistic regression."""

    @property
    def name(self) -> str:
        return "linear SVM" if self.sparse else "logistic regression"

    def _path(
        self, x: Any, y: np.ndarray, size: int, weights: np.ndarray | None = None
    ) -> Iterator[tuple[str, Linear]]:
        """A margin for each of `size` classes. One that `y` lacks is never predicted."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC

        present = np.unique(y)
        if self.sparse:
            # The tolerance is LIBLINEAR's default. scikit-learn's takes very long on noisy labels.
            model = LinearSVC(dual=True, tol=0.1, max_iter=30, random_state=0)
            strengths = np.logspace(-1, 1, 3)
        else:
            model = LogisticRegression(max_iter=200, warm_start=True)
            strengths = np.logspace(-4, 2, 13)
        for c in strengths:
            found = Linear(np.zeros((x.shape[1], size)), np.full(size, _ABSENT))
            found.bias[present] = 0
            if len(present) > 1:
                # From scikit-learn 1.10, logistic regression takes the inverse of C.
                strength = {"alpha": 1 / c} if "alpha" in model.get_params() else {"C": c}
                model.set_params(**strength).fit(x, y, sample_weight=weights)
                # Two classes get one margin, which is that of the second.
                fitted = present[-len(model.coef_) :]
                found.weights[:, fitted], found.bias[fitted] = model.coef_.T, model.intercept_
            yield f"C={c:.2g}", found

    def link(self, margins: np.ndarray, y: np.ndarray) -> Link:
        """An SVM's margins become probabilities by temperature scaling, which changes no choice."""
        from scipy.optimize import minimize_scalar

        def loss(log_scale: float) -> float:
            # The labels are smoothed, as in Platt scaling. Otherwise a validation split without
            # errors would call for certainty.
            probs = self._probabilities(np.exp(log_scale) * margins)
            return self.loss(probs, y) + self._uniform_loss(probs) / (len(y) + 1)

        scale = np.exp(minimize_scalar(loss, bounds=(-3, 5)).x) if self.sparse else 1.0
        return lambda margins: self._probabilities(scale * margins)

    @abstractmethod
    def _probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _uniform_loss(self, probs: np.ndarray) -> float:
        """The loss if every label were as likely as any other."""


def _floored(probs: np.ndarray) -> np.ndarray:
    return (probs + _FLOOR) / (1 + _FLOOR * probs.shape[1])


def _platt(fitted: np.ndarray, true: np.ndarray, groups: np.ndarray) -> Linear:
    """The logits for (N, K) held-out fits to one-hot labels.

    They are a multiple of the fits and of the classes' log shares. Common classes also get a
    penalised matrix, since least squares masks a class that lies between two others. The labels
    are smoothed, since a sample without errors would call for certainty.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    count, classes = true.shape
    prior = np.log((true.sum(axis=0) + 0.5) / (count + classes / 2))
    smoothed = (count * true + np.exp(prior)) / (count + 1)
    is_common = [len(np.unique(groups[column > 0])) >= _COMMON for column in true.T]
    common = np.outer(is_common, is_common)

    def model(point: np.ndarray) -> Linear:
        weights = point[0] * np.eye(classes)
        weights[common] += point[2:]
        return Linear(weights, point[1] * prior)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(model(point)(fitted), axis=1)
        errors = np.exp(logs) - smoothed
        slopes = fitted.T @ errors
        penalised = np.append(errors.sum(axis=0) @ prior, slopes[common]) + point[1:]
        total = point[1:] @ point[1:] / 2 - (smoothed * logs).sum()
        return total, np.append(slopes.trace(), penalised)

    start = np.append(1.0, np.zeros(1 + common.sum()))
    bounds = [(0.1, np.inf)] + [(-np.inf, np.inf)] * (len(start) - 1)
    return model(minimize(loss, start, jac=True, bounds=bounds).x)


@dataclass(frozen=True)
class Classes(_Classifier):
    """One of several classes, which have these `weights` in the model's loss."""

    weights: list[float]

    @property
    def outputs(self) -> int:
        return len(self.weights)

    def path(self, x: Any, y: np.ndarray) -> Iterator[tuple[str, Linear]]:
        return self._path(x, y, self.outputs, np.array(self.weights)[y])

    def targets(self, y: np.ndarray) -> np.ndarray:
        return (y[:, None] == np.arange(self.outputs)).astype(float)

    def calibration(self, fitted: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Linear:
        """The weighted loss is least where each probability is multiplied by its class's weight."""
        weights, bias = _platt(fitted, self.targets(y), groups)
        return Linear(weights, bias + np.log(self.weights))

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return _floored(softmax(logits, axis=1))

    def loss(self, predictions: np.ndarray, y: np.ndarray) -> float:
        losses = -np.log(predictions[np.arange(len(y)), y])
        return float(losses @ np.array(self.weights)[y]) / len(y)

    def _uniform_loss(self, probs: np.ndarray) -> float:
        return float(-np.log(probs).mean())


@dataclass(frozen=True)
class LabelSets(_Classifier):
    """A classifier for each of `size` labels."""

    size: int

    @property
    def outputs(self) -> int:
        return self.size

    def path(self, x: Any, y: np.ndarray) -> Iterator[tuple[str, Linear]]:
        paths = [self._path(x, label, 2) for label in y.T]
        for step in zip(*paths, strict=True):
            settings, models = zip(*step, strict=True)
            weights = np.hstack([np.diff(model.weights) for model in models])
            bias = np.hstack([np.diff(model.bias) for model in models])
            yield settings[0], Linear(weights, bias)

    def calibration(self, fitted: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Linear:
        """Each label is two classes, and its margin is the difference of their logits."""
        fits, true = (np.stack([1 - each.T, each.T], axis=-1) for each in (fitted, self.targets(y)))
        models = map(_platt, fits, true, repeat(groups))
        at_0, at_1 = np.hstack([np.diff(model(np.eye(2))) for model in models])
        return Linear(np.diag(at_1 - at_0), at_0)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        return expit(logits).clip(_FLOOR, 1 - _FLOOR)

    def loss(self, predictions: np.ndarray, y: np.ndarray) -> float:
        return float(-np.log(np.where(y, predictions, 1 - predictions)).mean())

    def _uniform_loss(self, probs: np.ndarray) -> float:
        return float(-np.log(probs * (1 - probs)).mean() / 2) / self.size
