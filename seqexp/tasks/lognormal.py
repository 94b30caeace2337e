"""Gaps from a mixture of log-normals (Shchur et al., 2020)."""

import math

import torch
from torch import Tensor, nn
from torch.special import log_ndtr

from seqexp.data.readers.events.codec import EventCodec
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count, Positive
from seqexp.tasks.point_process import PointProcess

_NARROW = 1e-4
"""Within so few deviations the normal density is as good as constant."""


class LogNormal(PointProcess):
    """Means and scales are those of the standardised log gap, so no weight depends on the unit."""

    def __init__(
        self,
        codec: EventCodec,
        backbone: BackboneFactory,
        components: Count = 8,
        min_scale: Positive = 0.01,
        mark_size: Count = 32,
    ) -> None:
        super().__init__(codec, backbone, mark_size, 3 * components)
        self.min_scale = min_scale
        with torch.no_grad():
            # The means start at the normal's quantiles, so that the components take different jobs.
            shares = (torch.arange(components) + 0.5) / components
            self.gap_head.bias[components : 2 * components] = torch.special.ndtri(shares)

    def _mixture(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(N, K) log weights, and the means and scales of the log gap."""
        weight, mean, scale = parameters.chunk(3, dim=-1)
        scale = nn.functional.softplus(scale) + self.min_scale
        deviation = self.codec.log_deviation
        return weight.log_softmax(dim=-1), self.codec.log_mean + deviation * mean, deviation * scale

    def _positive(self, time: Tensor) -> Tensor:
        """(N, 1), with a time too short to matter in place of 0, which has no log."""
        return time.clamp_min(1e-100 * self.codec.tie)[:, None]

    def log_survival(self, parameters: Tensor, time: Tensor) -> Tensor:
        weight, mean, scale = self._mixture(parameters)
        return (weight + log_ndtr((mean - self._positive(time).log()) / scale)).logsumexp(dim=-1)

    def log_mass(self, parameters: Tensor, low: Tensor, width: Tensor) -> Tensor:
        weight, mean, scale = self._mixture(parameters)
        low = self._positive(low)
        span = (width[:, None] / low).log1p()
        centre = (low.log() + span / 2 - mean) / scale
        return (weight + _log_normal_mass(centre, span / scale)).logsumexp(dim=-1)


def _log_normal_mass(centre: Tensor, span: Tensor) -> Tensor:
    """The log of the standard normal's mass within `span / 2` of `centre`."""
    narrow = span.log() - (centre**2 + math.log(2 * math.pi)) / 2
    # The mass is the same on either side, and in the lower tail the difference does not cancel.
    centre, half = -centre.abs(), span.clamp_min(_NARROW) / 2
    upper, lower = log_ndtr(centre + half), log_ndtr(centre - half)
    return torch.where(span < _NARROW, narrow, upper + (-(lower - upper).expm1()).log())
