"""Frozen random dilated convolutions, and many statistics of each over a sequence.

The statistics follow MiniRocket (Dempster et al., 2021), MultiRocket (Tan et al., 2022) and Hydra
(Dempster et al., 2023). Their hard thresholds are steep ramps here, so that rounding flips nothing.
"""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from torch import Size, Tensor
from torch.nn.functional import hardtanh

from seqexp.models.backbone import FeatureMap, State, full_precision, real_tokens
from seqexp.models.dropout import Dropout
from seqexp.settings import Count, Share

_TAPS, _DILATIONS, _MOST_CHANNELS = 9, 16, 12
_RIVALS = 8
"""So many neighbouring kernels compete for the greatest response."""
_RAMP = 0.1
"""The width of a threshold, relative to the size of what it divides."""
_TINY = 1e-6
"""In standard deviations of the input. A smaller response is rounding."""
_OF_KERNEL, _OF_INPUT = 8, 14
"""The number of statistics."""
_INPUT_EMPHASIS = 2.5
"""The inputs' statistics are few, and say most about sparse and irregular series."""
_SAMPLE, _SAMPLE_TOKENS = 64, 8192
_BLOCK_VALUES = 1 << 19


class Rocket(FeatureMap):
    """A token's output is each kernel's response, and then the input itself.

    The kernels lie in banks, each with one order of differences, one dilation and a few channels.
    The state is the inputs and differences that are in reach, and whether the sequence has begun.
    """

    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    kernels: Tensor
    channels: Tensor
    thresholds: Tensor
    span: Tensor

    def __init__(
        self, input_size: int, hidden_size: Count = 768, num_layers: Count = 2, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        banks = num_layers * _DILATIONS
        each, mixed = -(-hidden_size // banks), min(input_size, _MOST_CHANNELS)
        self.sizes = [banks * each, input_size]
        self.orders = num_layers
        self.output_size = sum(self.sizes)
        counts = [_OF_KERNEL * banks * each, _OF_INPUT * input_size + 1]
        self.emphasis = np.repeat([1, _INPUT_EMPHASIS], counts)
        self.members = (sum(counts),)
        self.dropout = Dropout(dropout)

        # A kernel drops about half of its bank's channels, and weighs the rest unevenly.
        gains = torch.randn(banks, mixed, 1, each).exp()
        gains = gains * (gains >= gains.amax(dim=1, keepdim=True).clamp(max=1))
        kernels = torch.randn(banks, mixed, _TAPS, each) * gains
        kernels = kernels - kernels.mean(dim=2, keepdim=True)
        self.register_buffer("kernels", kernels / kernels.norm(dim=(1, 2), keepdim=True))
        # Channels are picked by a product, since a gather's gradient would need a sort.
        picked = torch.randint(input_size, (banks, mixed, 1)) == torch.arange(input_size)
        self.register_buffer("channels", picked.float())
        self.register_buffer("thresholds", torch.randn(2, banks * each))
        # The widest kernel's reach in tokens, or 0 before `adapt`.
        self.register_buffer("span", torch.tensor(0))
        self._spread(0)
        self.register_load_state_dict_post_hook(Rocket._loaded)

    def _spread(self, span: int) -> None:
        """The dilations are kept on the host, so that no step waits to read them."""
        widest = max(1, span // (_TAPS - 1))
        self.dilations = np.geomspace(1, widest, _DILATIONS).round().astype(int).tolist()
        self.history = (_TAPS - 1) * widest

    def _loaded(self, _keys: object) -> None:
        self._spread(int(self.span))

    def state_shapes(self) -> State:
        return Size([self.orders, self.sizes[1], self.history]), Size([1, 1])

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        x = x.where(real_tokens(x, lengths)[..., None], 0).to(self.kernels.dtype)
        past, begun = state or [x.new_zeros(x.shape[0], *size) for size in self.state_shapes()]
        series = [x.mT]
        for order in range(self.orders - 1):
            before = past[:, order, :, -1:].where(begun != 0, series[-1][..., :1])
            series.append(series[-1].diff(prepend=before))
        seen = torch.cat([past, torch.stack(series, dim=1)], dim=-1)

        responses = []
        for bank, (kernels, channels) in enumerate(zip(self.kernels, self.channels, strict=True)):
            dilation = self.dilations[bank % _DILATIONS]
            reach = (_TAPS - 1) * dilation
            with full_precision(x):
                near = channels @ seen[:, bank // _DILATIONS, :, self.history - reach :]
                # A kernel sums to 0. Taking the level out first keeps a faint signal's precision.
                taps = near.unfold(2, x.shape[1], dilation) - near[:, :, None, reach:]
                responses.append(taps.flatten(1, 2).mT @ kernels.flatten(0, 1))
        y = self.dropout(torch.cat([*responses, x], dim=-1))
        return y, lengths, (seen[..., x.shape[1] :], torch.ones_like(begun))

    @torch.no_grad()
    def adapt(self, sample: Iterable[Tensor], random: np.random.Generator) -> None:
        """Span the usual length, read the channels that vary, and take responses as thresholds."""
        if self.span:
            return
        sample = [x[:_SAMPLE_TOKENS] for x in islice(sample, _SAMPLE)]
        self._spread(int(self.span.fill_(max(1, int(np.median([len(x) for x in sample])) - 1))))
        varying = torch.cat(sample).diff(dim=0).ne(0).any(dim=0).cpu().numpy()
        channels = np.flatnonzero(varying | ~varying.any())
        rounds = random.permuted(np.tile(channels, (self.kernels[..., 0, 0].numel(), 1)), axis=1)
        picked = np.resize(rounds, (*self.channels.shape[:2], 1))
        self.channels.copy_(torch.tensor(picked == np.arange(len(varying))))

        sources = random.integers(len(sample), size=self.thresholds.shape)
        for index, x in enumerate(sample):
            y, _, _ = self(x[None], torch.tensor([len(x)], device=x.device))
            responses = y[0, :, : self.sizes[0]]
            tokens = torch.tensor(random.integers(len(x), size=sources.shape), device=x.device)
            drawn = responses.gather(0, tokens)
            drawn[-1] /= responses.abs().mean(dim=0) + _TINY
            taken = torch.tensor(sources == index, device=x.device)
            self.thresholds.copy_(drawn.where(taken, self.thresholds))

    def pool(self, y: Tensor, lengths: Tensor) -> Tensor:
        real = real_tokens(y, lengths)
        steps = torch.arange(y.shape[1], device=y.device)
        count = lengths[:, None].to(y.dtype)
        mean = real / count
        trend = mean * ((2 * steps + 1) / count - 1)
        weights = torch.stack([mean, trend, (steps + 1 == count).to(y.dtype)], dim=1)

        # Blocks of kernels stay in the CPU's cache, and bound a long sequence's memory.
        width = self.sizes[0]
        if not torch.compiler.is_compiling():  # A graph must serve every length.
            width = _RIVALS * max(1, _BLOCK_VALUES // (_RIVALS * max(1, real.numel())))
        responses, x = y.split(self.sizes, dim=-1)
        responses = responses.detach()  # A threshold has no useful gradient.
        blocks = zip(responses.split(width, dim=-1), self.thresholds.split(width, -1), strict=True)
        with full_precision(y):
            parts = [_of_kernels(_repadded(z, real), weights, levels) for z, levels in blocks]
            parts.append(_of_inputs(_repadded(x, real), weights))
        return torch.cat([*(part.mT.flatten(1) for part in parts), count.log()], dim=1)


def _repadded(y: Tensor, real: Tensor) -> Tensor:
    """Padding repeats the first token, which changes no extreme."""
    return y.where(real[..., None], y[:, :1])


def _above(y: Tensor, threshold: Tensor | float, size: Tensor) -> Tensor:
    return hardtanh((y - threshold) * (1 / (_RAMP * size)))


def _of_kernels(z: Tensor, weights: Tensor, thresholds: Tensor) -> Tensor:
    """(B, T, K) responses to (B, statistics, K). `weights` give the mean, trend and last value.

    Half of the statistics are on the sequence's own scale, and so do not depend on its size.
    """
    mean = weights[:, :1]
    size = mean @ z.abs() + _TINY
    above = _above(z, thresholds[0], thresholds[0].abs() + _TINY)
    crossings = mean[..., 1:] @ above.diff(dim=1).abs()
    peak = z.amax(dim=1, keepdim=True)
    absolute = [mean @ above, crossings, size.log(), (peak.abs() + _TINY).log()]

    above = weights[:, :2] @ _above(z, thresholds[1] * size, size)
    rivals = z.unflatten(-1, (-1, _RIVALS))
    behind = (rivals.amax(dim=-1, keepdim=True) - rivals).flatten(2)
    wins = mean @ (1 - _above(behind, 0, size))
    return torch.cat([*absolute, above, (peak / size).asinh(), (wins + 1e-2).sqrt()], dim=1)


def _of_inputs(x: Tensor, weights: Tensor) -> Tensor:
    """(B, T, D) to (B, statistics, D). Large values are compressed, since they are often slips."""
    x = 2 * (x / 2).asinh()
    views = [x, x.abs(), hardtanh(2 * x - 1), hardtanh(2 * x + 1)]
    extremes = [x.amin(dim=1, keepdim=True), x.amax(dim=1, keepdim=True)]
    return torch.cat([*(weights @ view for view in views), *extremes], dim=1)
