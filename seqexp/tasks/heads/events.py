"""Heads for the next event: two distributions of its gap, and a softmax over its mark."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.special import log_ndtr, ndtr

from seqexp.batching.batch import Batch
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextEvent
from seqexp.settings import Count, Positive
from seqexp.tasks.baselines.poisson import gaps_of, median_gap_and_last_mark, poisson, poisson_times
from seqexp.tasks.heads.event_outputs import forecasts
from seqexp.tasks.heads.event_sampling import Draw, Drawn, continuations
from seqexp.tasks.heads.head import TokenHead
from seqexp.tasks.heads.sampling import Continuation, choose
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.events import draw_rescaling
from seqexp.tasks.protocols import Baseline, Sampling

_NARROW = 1e-4
"""Within so few deviations the normal density is as good as constant."""
_BISECTIONS = 24


class EventHead(TokenHead):
    """Given the history, the next gap and the next mark are independent.

    A subclass gives the gap's distribution, from P numbers for each token. All times are float64,
    and in the data's own unit.
    """

    predicts = NextEvent
    counted = "event"
    label_parts = ()
    metrics = ("time_loss", "mark_loss", "accuracy", "mae", "true_loss")
    loss_name = "event likelihood"

    def __init__(self, target: NextEvent, size: int, gap_parameters: int) -> None:
        super().__init__()
        self.target, self._forecasting = target, False
        self.gap_head = nn.Linear(size, gap_parameters)
        self.mark_head = nn.Linear(size, len(target.marks)) if target.marks else None

    @abstractmethod
    def log_survival(self, parameters: Tensor, time: Tensor) -> Tensor:
        """(N,) log P(gap > time), from `parameters` (N, P)."""

    @abstractmethod
    def log_mass(self, parameters: Tensor, low: Tensor, width: Tensor) -> Tensor:
        """(N,) log P(low < gap < low + width), however small the width."""

    @abstractmethod
    def median(self, parameters: Tensor) -> Tensor:
        """(N,) the median gap, given that an event comes. It has the least absolute error."""

    @abstractmethod
    def draw_wait(self, parameters: Tensor, waited: Tensor, uniform: Tensor) -> Tensor:
        """(N,) further waits after `waited` without an event, from (N, 2) uniform numbers.

        A wait is infinite where no event ever comes.
        """

    def _terms(self, y: Tensor, batch: Batch) -> dict[str, Tensor]:
        event, low, width = batch.real("event") > 0, batch.real("low"), batch.real("width")
        parameters = self.gap_head(y).double()
        survival = self.log_survival(parameters, low)
        mass = self.log_mass(parameters, low, width)
        terms = {"parameters": parameters, "log_survival": survival, "log_mass": mass}
        terms["loss"] = terms["time_loss"] = -torch.where(event, mass - width.log(), survival)
        if self.mark_head is not None:
            terms["marks"] = self.mark_head(y).float().log_softmax(dim=-1)
            picked = nn.functional.nll_loss(terms["marks"], batch.real("mark"), reduction="none")
            terms["mark_loss"] = picked * event
            terms["loss"] = terms["time_loss"] + terms["mark_loss"]
        return terms

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self._terms(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        terms = self._terms(y, batch)
        terms["median"] = self.median(terms["parameters"])
        if "marks" in terms:
            # Id 0 stands for the marks that training never saw, so it is never the answer.
            terms["best"] = 1 + terms["marks"][:, 1:].argmax(dim=-1)
        # Whole distributions for every token of a split would take much memory.
        return {name: v for name, v in terms.items() if v.ndim == 1 or self._forecasting}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        outputs = super().outputs(corpus, scores)
        errors = np.where(corpus.tokens["event"], np.abs(scores["median"] - gaps_of(corpus)), 0)
        outputs["absolute_error"] = corpus.by_sequence(errors).sums()
        if "best" in scores:
            right = (scores["best"] == corpus.tokens["mark"]) * corpus.tokens["event"]
            outputs["correct"] = corpus.by_sequence(right).sums().astype(np.int64)
            outputs["labelled"] = self.targets(corpus)
        if "true_loss" in corpus.sequences and "loss" in scores:
            outputs["true_loss"] = corpus.sequences["true_loss"]
        return outputs

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        outputs = self.outputs(corpus, poisson(self.target, train, corpus))
        outputs.pop("true_loss", None)
        return "Poisson with Markov marks" if self.target.marks else "Poisson", outputs

    def baselines(self, data: Data) -> Iterator[Baseline]:
        scores = median_gap_and_last_mark(self.target, data.splits["train"], data.splits["test"])
        yield Baseline("median gap, last mark" if self.target.marks else "median gap", scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        draw_rescaling(corpus, scores, poisson_times(self.target, corpus), folder / "rescaling.png")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        self._forecasting = True
        try:
            scores = score()
        finally:
            self._forecasting = False
        last, device = corpus.offsets[1:] - 1, self.gap_head.weight.device
        parameters = torch.from_numpy(scores["parameters"][last]).to(device)

        @torch.no_grad()
        def log_survival(time: np.ndarray) -> np.ndarray:
            return self.log_survival(parameters, torch.from_numpy(time).to(device)).cpu().numpy()

        marks = np.exp(scores["marks"][last]) if "marks" in scores else None
        return forecasts(corpus, self.target, log_survival, marks)

    def sample_after(self, history: Corpus, sampling: Sampling) -> Iterator[dict[str, Any]]:
        return continuations(history, self.target, sampling, lambda: self._drawer(sampling))

    def _drawer(self, sampling: Sampling) -> Draw:
        run = Continuation(self.model_probe.task, "previous")
        tensor = partial(torch.as_tensor, device=self.gap_head.weight.device)

        def draw(inputs: dict[str, np.ndarray], waited: float, uniform: np.ndarray) -> Drawn:
            marks = {n: tensor(own).long() for n, own in inputs.items() if n != "previous"}
            y, random = run(tensor(inputs["previous"]), **marks), tensor(uniform)
            so_far = torch.full_like(random[:, 0], waited)
            waits = self.draw_wait(self.gap_head(y).double(), so_far, random[:, :2]).cpu().numpy()
            if self.mark_head is None:
                return Drawn(waits, np.zeros(len(y), int))
            logits = self.mark_head(y)[:, 1:].double() / sampling.temperature
            return Drawn(waits, 1 + choose(logits, random[:, 2]).cpu().numpy())

        return draw


class LogNormalHead(EventHead):
    """Gaps from a mixture of log-normals (Shchur et al., 2020).

    Means and scales are those of the standardised log gap, so no weight depends on the unit.
    """

    def __init__(
        self, target: NextEvent, size: int, components: Count = 8, min_scale: Positive = 0.01
    ) -> None:
        super().__init__(target, size, 3 * components)
        self.min_scale = min_scale
        with torch.no_grad():
            # The means start at the normal's quantiles, so that the components take different jobs.
            shares = (torch.arange(components) + 0.5) / components
            self.gap_head.bias[components : 2 * components] = torch.special.ndtri(shares)

    def _mixture(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(N, K) log weights, and the means and scales of the log gap."""
        weight, mean, scale = parameters.chunk(3, dim=-1)
        scale = nn.functional.softplus(scale) + self.min_scale
        deviation = self.target.log_deviation
        return (
            weight.log_softmax(dim=-1),
            self.target.log_mean + deviation * mean,
            deviation * scale,
        )

    def _positive(self, time: Tensor) -> Tensor:
        """(N, 1), with a time too short to matter in place of 0, which has no log."""
        return time.clamp_min(1e-100 * self.target.tie)[:, None]

    def log_survival(self, parameters: Tensor, time: Tensor) -> Tensor:
        weight, mean, scale = self._mixture(parameters)
        return (weight + log_ndtr((mean - self._positive(time).log()) / scale)).logsumexp(dim=-1)

    def log_mass(self, parameters: Tensor, low: Tensor, width: Tensor) -> Tensor:
        weight, mean, scale = self._mixture(parameters)
        low = self._positive(low)
        span = (width[:, None] / low).log1p()
        centre = (low.log() + span / 2 - mean) / scale
        return (weight + _log_normal_mass(centre, span / scale)).logsumexp(dim=-1)

    def median(self, parameters: Tensor) -> Tensor:
        """By bisection of the log gap, between the least and the greatest component's median."""
        weight, mean, scale = self._mixture(parameters)
        share, (low, high) = weight.exp(), mean.aminmax(dim=-1, keepdim=True)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            early = (share * ndtr((middle - mean) / scale)).sum(dim=-1, keepdim=True) < 0.5
            low, high = torch.where(early, middle, low), torch.where(early, high, middle)
        return ((low + high) / 2).exp()[:, 0]

    def draw_wait(self, parameters: Tensor, waited: Tensor, uniform: Tensor) -> Tensor:
        """A component by its chance of lasting so long, then a gap from its tail."""
        from scipy.special import ndtri_exp

        weight, mean, scale = self._mixture(parameters)
        survival = log_ndtr((mean - self._positive(waited).log()) / scale)
        chosen = choose(weight + survival, uniform[:, 0])[:, None]
        mean, scale, survival = (own.gather(1, chosen)[:, 0] for own in (mean, scale, survival))
        deviations = ndtri_exp((survival + (-uniform[:, 1]).log1p()).cpu().numpy())
        return ((mean - scale * mean.new_tensor(deviations)).exp() - waited).clamp_min(0)


def _log_normal_mass(centre: Tensor, span: Tensor) -> Tensor:
    """The log of the standard normal's mass within `span / 2` of `centre`."""
    narrow = span.log() - (centre**2 + math.log(2 * math.pi)) / 2
    # The mass is the same on either side, and in the lower tail the difference does not cancel.
    centre, half = -centre.abs(), span.clamp_min(_NARROW) / 2
    upper, lower = log_ndtr(centre + half), log_ndtr(centre - half)
    return torch.where(span < _NARROW, narrow, upper + (-(lower - upper).expm1()).log())


class RMTPPHead(EventHead):
    """The intensity at t mean gaps after an event is exp(level + slope * t) (Du et al., 2016).

    The history sets the level. The slope is one learned number. If it is negative, the intensity
    has a finite integral, and there is a chance that no event ever follows.
    """

    def __init__(self, target: NextEvent, size: int) -> None:
        super().__init__(target, size, 1)
        # A rising intensity would overflow on the first very long gap.
        self.slope = nn.Parameter(torch.tensor(-0.1))

    def _log_integral(self, level: Tensor, time: Tensor) -> Tensor:
        """The log of the integral of exp(level + slope * t) from 0 to `time`."""
        time = (time / self.target.mean_gap).clamp_min(1e-100)
        return level + time.log() + _log_exprel(self.slope.double() * time)

    def log_survival(self, parameters: Tensor, time: Tensor) -> Tensor:
        return -self._log_integral(parameters[:, 0], time).exp()

    def log_mass(self, parameters: Tensor, low: Tensor, width: Tensor) -> Tensor:
        level = parameters[:, 0] + self.slope.double() * low / self.target.mean_gap
        within = self._log_integral(level, width)
        # log(1 - exp(-x)), which is log x where x is too small to hold.
        chance = (-(-within.clamp(-40, 40).exp()).expm1()).log()
        return self.log_survival(parameters, low) + torch.where(within < -40, within, chance)

    def median(self, parameters: Tensor) -> Tensor:
        level, slope = parameters[:, 0].clamp_min(-300), self.slope.double()
        ever = torch.where(slope < 0, -(level.exp() / slope).expm1(), 1)
        return self._time_to(level, -(-ever / 2).log1p())

    def draw_wait(self, parameters: Tensor, waited: Tensor, uniform: Tensor) -> Tensor:
        level = parameters[:, 0] + self.slope.double() * waited / self.target.mean_gap
        return self._time_to(level, -(-uniform[:, 1]).log1p())

    def _time_to(self, level: Tensor, integral: Tensor) -> Tensor:
        """The time in which the intensity adds up to `integral`, or infinity if it never does."""
        slope = self.slope.double()
        slope = torch.where(slope.abs() < 1e-12, 1e-12, slope)
        growth = slope * integral * (-level).exp()
        return self.target.mean_gap * growth.clamp_min(-1).log1p() / slope


def _log_exprel(x: Tensor) -> Tensor:
    """log((exp(x) - 1) / x), which is smooth at 0 and finite for any x."""
    size = x.abs().clamp_min(1e-6)
    return torch.where(x.abs() < 1e-6, x / 2, x.relu() + (-(-size).expm1() / size).log())
