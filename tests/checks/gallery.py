"""Faults that real sequence models have had, each planted in a sound model, and sound models."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import seqexp

SIZE = 8
PADDING = "padding changes no output, gradient or statistic"
MORE_PADDING = f"more {PADDING}"
ALONE = "a row gives the same alone as in a batch"
LEFT_OVER = "no state is left over from the batch before"
LOOK_AHEAD = "no output depends on a later token"
WINDOWS = "windows with carried state equal the whole"
ZEROS = "a state that is reset to zeros starts afresh"
LANES = "a row's state goes with it from batch to batch"
ONE_OUTPUT = "it gives one output for each token"
BATCH_FIRST = "all of its dropout is batch-first"

FAULTY, SOUND = {}, []


def breaks(claim):
    return lambda kind: FAULTY.setdefault(kind, claim) and kind


def sound(kind):
    SOUND.append(kind)
    return kind


def real(x, lengths):
    return (torch.arange(x.shape[1]) < lengths[:, None])[..., None]


class Base(seqexp.Backbone):
    output_size = SIZE

    def __init__(self, input_size, **_):
        super().__init__()
        self.embed = nn.Linear(input_size, SIZE)


@sound
class Recurrent(Base):
    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.rnn = nn.RNN(SIZE, SIZE, batch_first=True)

    def forward(self, x, lengths, state=None):
        y = self.recur(self.embed(x), state)
        return y, lengths, y[:, -1]

    def recur(self, x, state):
        return self.rnn(x, None if state is None else state[None].contiguous())[0]


@breaks(WINDOWS)
class IgnoresTheState(Recurrent):
    def recur(self, x, state):
        return super().recur(x, None)


@breaks(WINDOWS)
class ForgetsBetweenChunks(Recurrent):
    """A chunked kernel that does not hand its state from one chunk to the next."""

    def recur(self, x, state):
        parts, run = x.split(1024, dim=1), super().recur
        return torch.cat([run(part, None if i else state) for i, part in enumerate(parts)], dim=1)


@breaks(WINDOWS)
class ReturnsTheStateAfterItsOwnPadding(Recurrent):
    """It pads to a whole number of chunks, which the usual windows happen to be."""

    def forward(self, x, lengths, state=None):
        y = self.recur(functional.pad(self.embed(x), (0, 0, 0, -x.shape[1] % 4)), state)
        return y[:, : x.shape[1]], lengths, y[:, -1]


@breaks(WINDOWS)
class KeepsItsStateInHalfPrecision(Recurrent):
    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y, lengths, state.bfloat16().float()


@breaks(ALONE)
class LeaksBetweenPackedSequences(Recurrent):
    """The rows are laid end to end, and the kernel is not told where each begins."""

    carries_state = False

    def forward(self, x, lengths, state=None):
        mask, y = real(x, lengths)[..., 0], x.new_zeros(*x.shape[:2], SIZE)
        y[mask] = self.recur(self.embed(x[mask])[None], None)[0]
        return y, lengths, None


@breaks(LEFT_OVER)
class CachesItsStateOnItself(Recurrent):
    kept = None

    def recur(self, x, state):
        if state is None and self.kept is not None and len(self.kept) == len(x):
            state = self.kept
        y = super().recur(x, state)
        self.kept = y[:, -1].detach()
        return y


@breaks(ZEROS)
class LearnsItsFirstState(Recurrent):
    """A lane that is reset starts from zeros, and so misses the learned state."""

    def __init__(self, input_size):
        super().__init__(input_size)
        self.first = nn.Parameter(torch.zeros(SIZE))

    def recur(self, x, state):
        return super().recur(x, self.first.expand(len(x), -1) if state is None else state)


@breaks(LANES)
class PutsLayersFirstInItsState(Recurrent):
    """As `nn.RNN` returns it."""

    def forward(self, x, lengths, state=None):
        y, state = self.rnn(self.embed(x), state)
        return y, lengths, state


@breaks(LOOK_AHEAD)
class ScalesByTheLength(Recurrent):
    carries_state = False

    def forward(self, x, lengths, state=None):
        return super().forward(x * lengths[:, None, None].log1p(), lengths, state)


@breaks(PADDING)
class NormalisesOverPadding(Recurrent):
    def __init__(self, input_size):
        super().__init__(input_size)
        self.norm = nn.BatchNorm1d(SIZE)

    def recur(self, x, state):
        return super().recur(self.norm(x.mT).mT, state)


@breaks(LOOK_AHEAD)
class NormalisesOverTheFutureInTraining(NormalisesOverPadding):
    """Its batch statistics are rightly masked, but they still hold the later tokens."""

    def forward(self, x, lengths, state=None):
        x, mask = self.embed(x), real(x, lengths)[..., 0]
        y = Recurrent.recur(self, x.masked_scatter(mask[..., None], self.norm(x[mask])), state)
        return y, lengths, y[:, -1]


@breaks(MORE_PADDING)
class AveragesZeroedPadding(Base):
    """Squeeze and excitation, whose mean divides by the padded length."""

    causal = carries_state = False

    def forward(self, x, lengths, state=None):
        x = self.embed(x) * real(x, lengths)
        return x * x.mean(dim=1, keepdim=True).sigmoid(), lengths, None


@breaks(PADDING)
class ReversesThePaddingToo(Recurrent):
    causal = carries_state = False

    def recur(self, x, state):
        return super().recur(x, None) + super().recur(x.flip(1), None).flip(1)


@sound
class Convolution(Base):
    """It has dropout in the convolution's own layout, (rows, channels, tokens)."""

    history = 3

    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.conv, self.dropout = nn.Conv1d(SIZE, SIZE, self.history + 1), seqexp.Dropout(0.3)

    def forward(self, x, lengths, state=None):
        x = self.embed(x)
        past = x.new_zeros(len(x), self.history, SIZE) if state is None else state
        seen = torch.cat([past, x], dim=1)
        return self.dropout(self.conv(seen.mT)).mT, lengths, self.keep(seen, x)

    def keep(self, seen, x):
        return seen[:, -self.history :]


@breaks(WINDOWS)
class DropsItsConvolutionsHistory(Convolution):
    def keep(self, seen, x):
        return torch.zeros_like(super().keep(seen, x))


@breaks(WINDOWS)
class LosesHistoryInAShortWindow(Convolution):
    """It keeps the end of the new input, which may be shorter than the history."""

    def keep(self, seen, x):
        return functional.pad(x, (0, 0, self.history, 0))[:, -self.history :]


@breaks(LOOK_AHEAD)
class PeeksBehindAZeroGate(Base):
    """A centred convolution, in a residual branch whose scale starts at zero."""

    carries_state = False

    def __init__(self, input_size):
        super().__init__(input_size)
        self.conv, self.gate = nn.Conv1d(SIZE, SIZE, 3, padding=1), nn.Parameter(torch.zeros(()))

    def forward(self, x, lengths, state=None):
        x = self.embed(x) * real(x, lengths)
        return x + self.gate * self.conv(x.mT).mT, lengths, None


@sound
class LongConvolution(Base):
    """By FFT, as in S4 and Hyena."""

    carries_state = False

    def points(self, tokens):
        return 2 * tokens

    def forward(self, x, lengths, state=None):
        x, points = self.embed(x) * real(x, lengths), self.points(x.shape[1])
        kernel = torch.fft.rfft(0.9 ** torch.arange(x.shape[1]), points)[:, None]
        y = torch.fft.irfft(torch.fft.rfft(x, points, dim=1) * kernel, points, dim=1)
        return y[:, : x.shape[1]], lengths, None


@breaks(LOOK_AHEAD)
class WrapsAroundInItsFFT(LongConvolution):
    def points(self, tokens):
        return tokens


@sound
class Attention(Base):
    carries_state = False

    def forward(self, x, lengths, state=None):
        x, time = self.embed(x)[:, None], torch.arange(x.shape[1])
        mask = self.allowed(time[:, None], time) & (time < lengths[:, None, None, None])
        return functional.scaled_dot_product_attention(x, x, x, mask)[:, 0], lengths, None

    def allowed(self, query, key):
        return key <= query


@breaks(LOOK_AHEAD)
class HasAMaskThatIsOffByOne(Attention):
    def allowed(self, query, key):
        return key <= query + 1


@breaks(LOOK_AHEAD)
class OutgrowsItsMask(Attention):
    """The causal mask was made for 2,048 tokens, and everything is allowed after them."""

    def allowed(self, query, key):
        return (key <= query) | (query >= 2048)


@breaks(LOOK_AHEAD)
class IsCausalOnlyBetweenBlocks(Attention):
    def allowed(self, query, key):
        return key // 4 <= query // 4


@breaks(LOOK_AHEAD)
class IsCausalOnlyInEvaluation(Attention):
    def allowed(self, query, key):
        return (key <= query) | self.training


@sound
class Positions(Base):
    """Each row's position is its state."""

    def forward(self, x, lengths, state=None):
        start = torch.zeros_like(lengths) if state is None else state
        positions = self.first(start) + torch.arange(x.shape[1])
        return self.embed(x) * (positions / 10).cos()[..., None], lengths, start + lengths

    def first(self, start):
        return start[:, None]


@breaks(WINDOWS)
class CountsPositionsFromEachWindow(Positions):
    def first(self, start):
        return 0 * start[:, None]


@breaks(LANES)
class SharesOnePositionAmongRows(Positions):
    """As a key-value cache's one length does."""

    def first(self, start):
        return start[:1, None]


@sound
class HasAStateThatGrows(Base):
    def forward(self, x, lengths, state=None):
        x = self.embed(x)
        seen = x if state is None else torch.cat([state, x], dim=1)
        return seen.cumsum(dim=1)[:, -x.shape[1] :].tanh(), lengths, seen


@breaks(LANES)
class CountsTheZerosBeforeItsCache(HasAStateThatGrows):
    def forward(self, x, lengths, state=None):
        y, lengths, seen = super().forward(x, lengths, state)
        return y / torch.arange(1, seen.shape[1] + 1)[-x.shape[1] :, None], lengths, seen


@sound
class LinearAttention(Base):
    """Its sums run over the whole sequence, so their rounding grows."""

    def forward(self, x, lengths, state=None):
        x = self.embed(x)
        key = functional.elu(x) + 1
        sums = torch.cat([key * x, key], dim=-1).cumsum(dim=1)
        sums = sums if state is None else sums + state[:, None]
        return torch.div(*sums.chunk(2, dim=-1)), lengths, sums[:, -1]


@sound
class Subsampling(Recurrent):
    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.dropout = seqexp.Dropout(0.3)

    def forward(self, x, lengths, state=None):
        y = self.recur(self.dropout(self.dropout(self.embed(x))[:, ::2]), state)
        return self.dropout(y), (lengths + 1) // 2, y[:, -1]


@sound
class Recomputing(Base):
    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.block = nn.Sequential(nn.Linear(SIZE, SIZE), seqexp.Dropout(0.3), nn.Tanh())

    def forward(self, x, lengths, state=None):
        return checkpoint(self.block, self.embed(x), use_reentrant=False), lengths, None


@sound
class TableOfPositions(Base):
    """It cannot take the long input, and the data has none."""

    carries_state = False

    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.positions = nn.Embedding(600, SIZE)

    def forward(self, x, lengths, state=None):
        return self.embed(x) + self.positions(torch.arange(x.shape[1])), lengths, None


@breaks(LOOK_AHEAD)
class PeeksLateWithinItsLimit(TableOfPositions):
    def forward(self, x, lengths, state=None):
        y = super().forward(x, lengths)[0] * real(x, lengths)
        ahead = functional.pad(y, (0, 0, -1, 1)) * (torch.arange(x.shape[1]) > 400)[:, None]
        return y + ahead, lengths, None


class CarriesItsPlaceInATable(Positions):
    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y * torch.ones(4096)[state - 1, None, None], lengths, state


@breaks(ALONE)
class SortsItsRowsAndLeavesThemSo(Recurrent):
    def forward(self, x, lengths, state=None):
        return super().forward(x[lengths.argsort(descending=True, stable=True)], lengths, state)


@breaks(PADDING)
class AveragesItsOwnLossOverPadding(Recurrent):
    """As a mixture of experts may, when it balances its load."""

    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        self.add_loss(y.square().mean().expand(y.shape[:2]), lengths)
        return y, lengths, state


@breaks(ONE_OUTPUT)
class SubsamplesAndDeniesIt(Recurrent):
    keeps_length = True

    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y[:, ::2], (lengths + 1) // 2, state


@breaks(BATCH_FIRST)
class DropsWithChannelsFirstAndDeniesIt(Recurrent):
    batch_first_dropout = True

    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.dropout = seqexp.Dropout(0.2)

    def forward(self, x, lengths, state=None):
        return super().forward(self.dropout(x.mT).mT, lengths, state)


@sound
class DeclaresWhatItDoes(DropsWithChannelsFirstAndDeniesIt):
    keeps_length = batch_first_dropout = True

    def forward(self, x, lengths, state=None):
        return Recurrent.forward(self, self.dropout(x), lengths, state)


@sound
class FunctionalDropout(Attention):
    def forward(self, x, lengths, state=None):
        x, p = self.embed(x)[:, None], 0.2 * self.training
        y = functional.scaled_dot_product_attention(x, x, x, dropout_p=p, is_causal=True)
        return functional.dropout(y[:, 0], p), lengths, None


@sound
class SpectralNorm(Recurrent):
    def __init__(self, input_size, **_):
        super().__init__(input_size)
        nn.utils.parametrizations.spectral_norm(self.embed)


@sound
class DropoutInChunks(Convolution):
    """Its masks depend on the window, which matters only to a whole-sequence loss."""

    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return torch.cat([self.dropout(part) for part in y.split(100, dim=1)], 1), lengths, state


@sound
class StartsAtTheIdentity(Recurrent):
    """An IRNN, which overflows if its weights are moved far."""

    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.rnn = nn.RNN(SIZE, SIZE, nonlinearity="relu", batch_first=True)
        nn.init.eye_(self.rnn.weight_hh_l0)


@sound
class TwoWayEncoder(Base):
    causal = carries_state = False

    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.layer = nn.TransformerEncoderLayer(SIZE, 2, 16, batch_first=True)

    def forward(self, x, lengths, state=None):
        padding = ~real(x, lengths)[..., 0]
        return self.layer(self.embed(x), src_key_padding_mask=padding), lengths, None
