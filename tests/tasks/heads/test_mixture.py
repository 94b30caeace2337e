import math

import pytest
import torch
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal

from seqexp.tasks.heads.mixture import Mixture

FLOOR = 0.05
AT_THE_FLOOR = -math.log(2 * math.pi * FLOOR**2)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_density_is_that_of_the_stated_covariance():
    outputs, offsets = torch.randn(50, 6, 3).double(), torch.randn(50, 2).double()
    weight, x, y, a, b, c = outputs.unbind(1)
    factor = torch.stack([a.exp(), 0 * a, b * c.exp(), c.exp()], dim=-1).unflatten(-1, (2, 2))
    normal = MultivariateNormal(torch.stack([x, y], -1), factor @ factor.mT + torch.eye(2) / 4)
    expected = MixtureSameFamily(Categorical(logits=weight), normal).log_prob(offsets)
    assert torch.allclose(
        Mixture.of_outputs(outputs.flatten(1), 0.5).log_density(offsets), expected
    )


def test_no_output_gets_under_the_floor_or_breaks_the_gradient():
    outputs = (torch.randn(2000, 6) * 40).requires_grad_()
    at_the_mean = Mixture.of_outputs(outputs, FLOOR).log_density(outputs[:, 1:3].detach())
    assert at_the_mean.max().item() == pytest.approx(AT_THE_FLOOR, abs=1e-4)
    at_the_mean.sum().backward()
    assert outputs.grad.isfinite().all()


@pytest.mark.parametrize(("bias", "temperature"), [(0.0, 1.0), (1.0, 1.0), (0.0, 0.5)])
def test_draws_follow_the_mixture_as_the_bias_sharpens_it(bias, temperature):
    count = 20_000
    fields = [[math.log(0.75), math.log(0.25)], [50, -50], [3, 0], [1, 1], [2, 0], [0.5, 1]]
    mixture = Mixture(*(torch.tensor(field).float().expand(count, 2) for field in fields))
    noise = torch.rand(count), torch.randn(count, 2)
    draws = mixture.draw(*noise, torch.full((count,), bias), temperature)
    first, odds = draws[draws[:, 0] > 0], 3 ** ((1 + bias) / temperature)
    assert len(first) / count == pytest.approx(odds / (1 + odds), abs=0.01)
    expected = torch.tensor([[1, 2], [2, 4.25]]) * math.exp(-2 * bias) * temperature
    assert torch.allclose(first.T.cov(), expected, rtol=0.05)
    assert first.mean(dim=0).tolist() == pytest.approx([50, 3], abs=0.05)


def test_a_fit_is_as_good_as_the_true_mixture():
    covariances = torch.tensor([[[0.04, 0.03], [0.03, 0.04]], [[4, -1], [-1, 1]]])
    normal = MultivariateNormal(torch.tensor([[0.0, 0], [2, 1]]), covariances)
    true = MixtureSameFamily(Categorical(torch.tensor([0.8, 0.2])), normal)
    train, test = true.sample((2, 3000))
    fitted = Mixture.fit(train, 4, FLOOR).log_density(test).mean()
    assert fitted.item() == pytest.approx(true.log_prob(test).mean().item(), abs=0.02)


def test_a_fit_keeps_to_the_floor_even_on_a_diagonal():
    offsets = torch.randn(500, 1).expand(-1, 2)
    mixture = Mixture.fit(offsets, 1, FLOOR)
    across = (mixture.scale_x * mixture.scale_y).item() / (offsets[:, 0].std() * math.sqrt(2))
    assert across.item() == pytest.approx(FLOOR, rel=0.01)


def test_a_fit_to_fewer_points_than_components():
    point = torch.tensor([[1.0, 2.0]])
    assert Mixture.fit(point, 20, FLOOR).log_density(point).item() == pytest.approx(AT_THE_FLOOR)
