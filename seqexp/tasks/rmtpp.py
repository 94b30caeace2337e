"""Recurrent marked temporal point processes (Du et al., 2016)."""

import torch
from torch import Tensor, nn

from seqexp.data.readers.events.codec import EventCodec
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.point_process import PointProcess


class RMTPP(PointProcess):
    """The intensity at t after an event is exp(level + slope * t), with t in mean gaps.

    The history sets the level. The slope is one learned number. If it is negative, the intensity
    has a finite integral, and there is a chance that no event ever follows.
    """

    def __init__(self, codec: EventCodec, backbone: BackboneFactory, mark_size: Count = 32) -> None:
        super().__init__(codec, backbone, mark_size, 1)
        # A rising intensity would overflow on the first very long gap.
        self.slope = nn.Parameter(torch.tensor(-0.1))

    def _log_integral(self, level: Tensor, time: Tensor) -> Tensor:
        """The log of the integral of exp(level + slope * t) from 0 to `time`."""
        time = (time / self.codec.mean_gap).clamp_min(1e-100)
        return level + time.log() + _log_exprel(self.slope.double() * time)

    def log_survival(self, parameters: Tensor, time: Tensor) -> Tensor:
        return -self._log_integral(parameters[:, 0], time).exp()

    def log_mass(self, parameters: Tensor, low: Tensor, width: Tensor) -> Tensor:
        level = parameters[:, 0] + self.slope.double() * low / self.codec.mean_gap
        within = self._log_integral(level, width)
        # log(1 - exp(-x)), which is log x where x is too small to hold.
        chance = (-(-within.clamp(-40, 40).exp()).expm1()).log()
        return self.log_survival(parameters, low) + torch.where(within < -40, within, chance)


def _log_exprel(x: Tensor) -> Tensor:
    """log((exp(x) - 1) / x), which is smooth at 0 and finite for any x."""
    size = x.abs().clamp_min(1e-6)
    return torch.where(x.abs() < 1e-6, x / 2, x.relu() + (-(-size).expm1() / size).log())
