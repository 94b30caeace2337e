"""The random convolutions and their statistics. The contracts cover state and causality."""

import numpy as np
import pytest
import torch
from torch.nn.functional import conv1d, pad

from seqexp.models import rocket
from seqexp.models.rocket import Rocket

KERNELS = 64


def adapted(sample):
    torch.manual_seed(0)
    model = Rocket(sample[0].shape[1], hidden_size=KERNELS)
    model.adapt(iter(sample), np.random.default_rng(0))
    return model


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def pooled(model, x, lengths=None):
    lengths = torch.tensor(lengths or [x.shape[1]] * len(x))
    return model.pool(model(x, lengths)[0], lengths)


def test_the_responses_are_dilated_convolutions_of_the_series_and_its_differences():
    x = noise(5, 81, 3)
    model = adapted(x)
    assert (model.dilations[0], model.dilations[-1]) == (1, 10)
    y, _, _ = model(x, torch.full((5,), 81))
    series = [x.mT, pad(x.mT.diff(), (1, 0))]
    for bank, responses in enumerate(y[..., :KERNELS].split(2, dim=-1)):
        dilation = model.dilations[bank % 16]
        seen = pad(model.channels[bank] @ series[bank // 16], (8 * dilation, 0))
        expected = conv1d(seen, model.kernels[bank].permute(2, 0, 1), dilation=dilation)
        torch.testing.assert_close(responses, expected.mT, atol=1e-5, rtol=0)
    assert y[..., KERNELS:].equal(x)


def test_kernels_read_every_channel_that_varies_and_no_other():
    x = noise(4, 20, 90) * (torch.arange(90) % 3 > 0)
    assert adapted(x).channels.sum(dim=(0, 1)).bool().equal(torch.arange(90) % 3 > 0)


def test_stored_weights_bring_their_dilations_and_are_not_adapted_again():
    x = noise(3, 200, 1)
    model, loaded = adapted(x), Rocket(1, hidden_size=KERNELS)
    loaded.load_state_dict(model.state_dict())
    loaded.adapt(iter(noise(3, 12, 1)), np.random.default_rng(5))
    assert pooled(loaded, x).equal(pooled(model, x))


def test_neither_padding_nor_blocks_change_the_statistics(monkeypatch):
    x, lengths = noise(3, 40, 2), [40, 17, 1]
    model = adapted(x)
    alone = torch.cat([pooled(model, x[None, row, :n]) for row, n in enumerate(lengths)])
    assert alone.shape == (3, len(model.emphasis))
    x[1, 17:] = x[2, 1:] = torch.nan
    monkeypatch.setattr(rocket, "_BLOCK_VALUES", 1)
    torch.testing.assert_close(pooled(model, x, lengths), alone, atol=1e-4, rtol=0)


def test_half_of_the_statistics_ignore_a_series_size_and_one_is_its_logarithm():
    x = noise(4, 60, 1)
    model = adapted(x)
    small, large = (pooled(model, size * x)[:, : 8 * KERNELS].view(4, -1, 8) for size in (0.1, 100))
    torch.testing.assert_close(small[..., 4:], large[..., 4:], atol=2e-3, rtol=0)
    assert (large - small)[..., 2].numpy() == pytest.approx(np.log(1000), abs=1e-3)


def test_rounding_flips_no_threshold():
    """Each threshold is a response to the sample, so these very series lie on some of them."""
    x = noise(4, 30, 2).round()
    model = adapted(x)
    assert (pooled(model, x * (1 + 1e-6)) - pooled(model, x * (1 - 1e-6))).abs().max() < 1e-3
