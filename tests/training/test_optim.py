import pytest
import torch

from seqexp.training.device import Machine
from seqexp.training.optim import SGD, Updater


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"schedule": "constant", "warmup": 0.25}, [0.4, 1, 1, 1]),
        ({"schedule": "linear"}, [0.9, 0.7, 0.5, 0.1]),
        ({"schedule": "cosine"}, [0.9755, 0.7939, 0.5, 0.0245]),
        ({"schedule": "exponential", "decay_after": 2}, [1, 1, 0.5, 0.125]),
    ],
)
def test_schedules_over_five_epochs(settings, rates):
    optim = SGD(lr=1.0, **settings)
    assert [optim.rate(done, 5) for done in (0.1, 0.3, 0.5, 0.9)] == pytest.approx(rates, abs=1e-4)


def test_clipping_scales_the_whole_gradient():
    model = torch.nn.ParameterList([torch.zeros(1), torch.zeros(1)])
    updater = Updater(model, SGD(lr=1.0, clip=1.0), Machine())
    for _ in range(2):
        updater.begin()
        (3 * model[0] + 4 * model[1]).backward()
        assert updater.step(rate=0.5).norm == 5
    assert [p.item() for p in model] == pytest.approx([-0.6, -0.8])
