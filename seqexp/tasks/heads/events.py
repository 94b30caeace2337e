"""Heads for the next event, with two distributions of its gap."""

import math

import torch
from torch import Tensor, nn
from torch.special import log_ndtr, ndtr

from seqexp.data.kinds import NextEvent
from seqexp.settings import Count, Natural, Positive
from seqexp.tasks.heads.point_process import EventHead, bisect
from seqexp.tasks.heads.sampling import choose

_NARROW = 1e-4
"""Within so few deviations the normal density is as good as constant."""


class LogNormalHead(EventHead):
    """Gaps from a mixture of log-normals (Shchur et al., 2020).

    Means and scales are those of the standardised log gap, so no weight depends on the unit.
    """

    def __init__(
        self,
        target: NextEvent,
        size: int,
        components: Count = 8,
        min_scale: Positive = 0.01,
        copy_from: Natural = 16,
    ) -> None:
        super().__init__(target, size, 3 * components, copy_from)
        self.min_scale = min_scale
        with torch.no_grad():
            # The means start at the normal's quantiles, so that the components take different jobs.
            shares = (torch.arange(components) + 0.5) / components
            self.gap_head.bias[components : 2 * components] = torch.special.ndtri(shares)

    def _mixture(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(N, K) log weights, and the means and scales of the log gap."""
        weight, mean, scale = parameters.chunk(3, dim=-1)
        mean = self.target.log_mean + self.target.log_deviation * mean
        scale = self.target.log_deviation * (nn.functional.softplus(scale) + self.min_scale)
        return weight.log_softmax(dim=-1), mean, scale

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
        probs = weight.exp()

        def too_early(log_gap: Tensor) -> Tensor:
            return (probs * ndtr((log_gap - mean) / scale)).sum(dim=-1, keepdim=True) < 0.5

        low, high = bisect(too_early, *mean.aminmax(dim=-1, keepdim=True), steps=24)
        return ((low + high) / 2).exp()[:, 0]

    def draw_wait(self, parameters: Tensor, waited: Tensor, uniform: Tensor) -> Tensor:
        """Draw a component by its probability of lasting so long, and a gap from its tail."""
        from scipy.special import ndtri_exp

        weight, mean, scale = self._mixture(parameters)
        survival = log_ndtr((mean - self._positive(waited).log()) / scale)
        chosen = choose(weight + survival, uniform[:, 0])[:, None]
        mean, scale, survival = (part.gather(1, chosen)[:, 0] for part in (mean, scale, survival))
        deviations = ndtri_exp((survival + (-uniform[:, 1]).log1p()).cpu().numpy())
        return ((mean - scale * mean.new_tensor(deviations)).exp() - waited).clamp_min(0)


def _log_normal_mass(centre: Tensor, span: Tensor) -> Tensor:
    """The log of the standard normal's mass within `span / 2` of `centre`."""
    narrow = span.log() - (centre**2 + math.log(2 * math.pi)) / 2
    # The mass is the same on either side, and in the lower tail the difference does not cancel.
    half = span.clamp_min(_NARROW) / 2
    centre = -centre.abs()
    upper, lower = log_ndtr(centre + half), log_ndtr(centre - half)
    return torch.where(span < _NARROW, narrow, upper + (-(lower - upper).expm1()).log())


class RMTPPHead(EventHead):
    """The intensity at t mean gaps after an event is exp(level + slope * t) (Du et al., 2016).

    The history sets the level. The slope is one learned number. If it is negative, the intensity
    has a finite integral, and there is a chance that no event ever follows.
    """

    def __init__(self, target: NextEvent, size: int, copy_from: Natural = 16) -> None:
        super().__init__(target, size, 1, copy_from)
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
        log_prob = (-(-within.clamp(-40, 40).exp()).expm1()).log()
        return self.log_survival(parameters, low) + torch.where(within < -40, within, log_prob)

    def median(self, parameters: Tensor) -> Tensor:
        level = parameters[:, 0].clamp_min(-300)
        slope = self.slope.double()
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
