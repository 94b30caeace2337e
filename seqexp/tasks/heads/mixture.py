"""A mixture of Gaussians over the pen's next offset, with a floor on their scales."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from seqexp.tasks.heads.sampling import choose

PARAMETERS = 6
"""For each component: its weight, two means, two scales and a correlation."""

_FIT_POINTS = 50_000
_FIT_ROUNDS = 100


@dataclass(frozen=True)
class Mixture:
    """Every field is (N, K) for K components, or (K,) where all points share one mixture.

    A component is x = mean_x + scale_x * a and y = mean_y + shear * a + scale_y * b, for standard
    normal a and b. That is the Cholesky factor of its covariance.
    """

    log_weight: Tensor
    mean_x: Tensor
    mean_y: Tensor
    scale_x: Tensor
    shear: Tensor
    scale_y: Tensor

    @classmethod
    def of_outputs(cls, outputs: Tensor, floor: float) -> "Mixture":
        """From (N, 6 K) free numbers. The covariance is L L' + floor² I, for a triangular L.

        Flooring the two axes' scales alone would not do: a correlation near 1 could still
        squeeze a component onto a diagonal of the grid on which pen data lies.
        """
        weight, mean_x, mean_y, a, b, c = outputs.chunk(PARAMETERS, dim=-1)
        a, c = a.clamp(max=10).exp(), c.clamp(max=10).exp()
        b = b * c
        least = floor**2
        variance_x = a * a + least
        scale_x = variance_x.sqrt()
        scale_y = (c * c + least + b * b * least / variance_x).sqrt()
        return cls(weight.log_softmax(dim=-1), mean_x, mean_y, scale_x, a * b / scale_x, scale_y)

    @classmethod
    def fit(cls, offsets: Tensor, components: int, floor: float) -> "Mixture":
        """One mixture for all (N, 2) offsets, by expectation maximisation under the same floor."""
        random = torch.Generator().manual_seed(0)
        offsets = offsets[torch.randperm(len(offsets), generator=random)[:_FIT_POINTS]]
        x, y = offsets.double().T
        powers = torch.stack([torch.ones_like(x), x, y, x * x, x * y, x * y, y * y])
        mean = offsets[torch.arange(components) % len(offsets)].double()
        weight = torch.ones(components, dtype=torch.float64)
        # Scales from the floor up to the data's, since pen offsets have heavy tails.
        covariance = torch.logspace(-2, 1, components).double()[:, None, None] * torch.eye(2)
        for _ in range(_FIT_ROUNDS):
            # Raising the eigenvalues to the floor gives the best covariance that keeps to it.
            values, vectors = torch.linalg.eigh(covariance)
            floored = vectors * values.clamp(min=floor**2)[:, None] @ vectors.mT
            scale_x, _, shear, scale_y = torch.linalg.cholesky(floored).flatten(1).T
            fields = ((weight / weight.sum()).log(), *mean.T, scale_x, shear, scale_y)
            mixture = cls(*(field.float() for field in fields))
            sums = (powers @ mixture._joint(offsets).softmax(dim=-1).double()).T
            weight = sums[:, 0] + 1e-9
            mean, squares = (sums[:, 1:] / weight[:, None]).split([2, 4], dim=1)
            covariance = squares.view(-1, 2, 2) - mean[:, :, None] * mean[:, None]
        return mixture

    def _joint(self, offsets: Tensor) -> Tensor:
        a = (offsets[:, :1] - self.mean_x) / self.scale_x
        b = (offsets[:, 1:] - self.mean_y - self.shear * a) / self.scale_y
        return self.log_weight - (self.scale_x * self.scale_y).log() - (a * a + b * b) / 2

    def log_density(self, offsets: Tensor) -> Tensor:
        """(N,) for (N, 2) offsets."""
        return self._joint(offsets).logsumexp(dim=-1) - math.log(2 * math.pi)

    def draw(self, uniform: Tensor, normal: Tensor, bias: Tensor, temperature: float) -> Tensor:
        """(N, 2) offsets, from (N,) uniform and (N, 2) normal noise, with Graves's (N,) bias."""
        chosen = choose(self.log_weight * (1 + bias[:, None]) / temperature, uniform)[:, None]
        a, b = (normal * (-bias[:, None]).exp() * math.sqrt(temperature)).split(1, dim=1)
        x = self.mean_x + self.scale_x * a
        y = self.mean_y + self.shear * a + self.scale_y * b
        return torch.cat([x.gather(1, chosen), y.gather(1, chosen)], dim=1)
