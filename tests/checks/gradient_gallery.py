"""Models whose outputs are right in windows, with and without the gradient through their state."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.checks.gallery import SIZE, Base, Convolution, Recurrent

RETURNED = "that the model returns is detached"
TAKEN = "given state is ignored or detached"
BACKWARD = "custom backward may lose"
IN_PLACE = "in place"

FAULTY, SOUND = {}, []


def loses(cause):
    return lambda kind: FAULTY.setdefault(kind, cause) and kind


def sound(kind):
    SOUND.append(kind)
    return kind


@loses(RETURNED)
class DetachesWhatItReturns(Recurrent):
    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y, lengths, state.detach()


@loses(TAKEN)
class DetachesWhatItTakes(Recurrent):
    def recur(self, x, state):
        return super().recur(x, None if state is None else state.detach())


@loses(TAKEN)
class DetachesOnlyInTraining(Recurrent):
    def recur(self, x, state):
        return super().recur(x, state.detach() if self.training and state is not None else state)


@sound
class TwoTensors(Base):
    """PyTorch's own dropout lies between its layers."""

    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.rnn = nn.LSTM(SIZE, SIZE, 2, batch_first=True, dropout=0.5)

    def forward(self, x, lengths, state=None):
        state = state and [part.transpose(0, 1).contiguous() for part in state]
        y, state = self.rnn(self.embed(x), state)
        return y, lengths, self.keep(*(part.transpose(0, 1) for part in state))

    def keep(self, hidden, cell):
        return hidden, cell


@loses(RETURNED)
class DetachesOneOfTwoTensors(TwoTensors):
    def keep(self, hidden, cell):
        return hidden.detach(), cell


class Scan(torch.autograd.Function):
    """`h = decay * h + x`, with a hand-written backward pass in which `fault` may lie."""

    @staticmethod
    def forward(ctx, x, h, decay, fault):
        ctx.decay, ctx.fault, ys = decay, fault, []
        for token in x.unbind(1):
            h = decay * h + token
            ys.append(h)
        return torch.stack(ys, 1), h.clone()

    @staticmethod
    def backward(ctx, d_y, d_h):
        if ctx.fault == "refuses" and d_h.any():
            raise NotImplementedError("no gradient for the final state")
        if ctx.fault == "final" or (ctx.fault == "chunks" and d_y.shape[1] > 64):
            d_h = torch.zeros_like(d_h)
        d_x = []
        for token in reversed(d_y.unbind(1)):
            d_x.append(d_h + token)
            d_h = ctx.decay * d_x[-1]
        initial = {"initial": None, "decay": d_x[-1]}.get(ctx.fault, d_h)
        return torch.stack(d_x[::-1], 1), initial, None, None


@sound
class Kernel(Base):
    fault, decay, influence = None, 0.9, 1.0

    def forward(self, x, lengths, state=None):
        x = self.embed(x)
        state = torch.zeros_like(x[:, 0]) if state is None else state
        y, state = Scan.apply(x, state, self.decay, self.fault)
        return x + self.influence * y, lengths, state


@loses(TAKEN)
class GivesItsInitialStateNoGradient(Kernel):
    fault = "initial"


@loses(BACKWARD)
class IgnoresTheGradientOfItsFinalState(Kernel):
    fault = "final"


@loses(BACKWARD)
class IgnoresItBeyondOneChunk(Kernel):
    fault = "chunks"


@loses(BACKWARD)
class LeavesTheLastDecayOut(Kernel):
    fault = "decay"


@loses("raises NotImplementedError")
class RefusesAGradientForItsFinalState(Kernel):
    fault = "refuses"


@sound
class Faint(Kernel):
    influence = 1e-5


@sound
class Forgetful(Kernel):
    decay = 1e-5


@sound
class ForgetsAtOnce(Kernel):
    decay = 1e-30


@loses(BACKWARD)
class FaintAndWrong(Faint):
    fault = "final"


@loses(TAKEN)
class ForgetfulAndWrong(Forgetful):
    fault = "initial"


@loses(RETURNED)
class DetachesBehindAZeroGate(DetachesWhatItReturns):
    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return self.embed(x) + self.gate * y, lengths, state


@loses(BACKWARD)
class HidesAFaintFaultBehindAConvolution(Convolution):
    def forward(self, x, lengths, state=None):
        past, h = state or (None, x.new_zeros(len(x), SIZE))
        y, lengths, past = super().forward(x, lengths, past)
        summed, h = Scan.apply(y, h, 0.9, "final")
        return y + 1e-5 * summed, lengths, (past, h)


@loses(BACKWARD)
class LosesTheGradientInAWindowShorterThanItsHistory(Convolution):
    """The part of the old history that stays in the new one gets no gradient."""

    def keep(self, seen, x):
        return torch.cat([seen[:, : self.history].detach(), x], dim=1)[:, -self.history :]


@loses(IN_PLACE)
class UpdatesItsCacheInPlace(Convolution):
    def forward(self, x, lengths, state=None):
        y, lengths, after = super().forward(x, lengths, state)
        return y, lengths, after if state is None else state.copy_(after)


@loses(IN_PLACE)
class CountsItsPositionInPlace(Base):
    def forward(self, x, lengths, state=None):
        start = torch.zeros_like(lengths) if state is None else state
        y = self.embed(x) * (start[:, None] + torch.arange(x.shape[1])).cos()[..., None]
        return y, lengths, start.add_(lengths)


@sound
class GatedLinearAttention(Base):
    """It decays fast, and the sums of its decays leave rounding where the true gradient is 0."""

    def __init__(self, input_size, **_):
        super().__init__(input_size)
        self.rate = nn.Linear(SIZE, 1)

    def forward(self, x, lengths, state=None):
        x = self.embed(x)
        sums = (-8 - functional.softplus(self.rate(x))).cumsum(dim=1)
        later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        y = (sums - sums.mT).masked_fill(later, -torch.inf).exp() @ x
        y = y if state is None else y + sums.exp() * state[:, None]
        return y, lengths, y[:, -1]


@sound
class DetachesItsStabiliser(Base):
    """A softmax over the past. Its running maximum cancels, and so needs no gradient."""

    def forward(self, x, lengths, state=None):
        x, ys = self.embed(x), []
        total, weight, top = state or [torch.zeros_like(x[:, 0])] * 3
        for token in x.unbind(1):
            before, top = top, top.maximum(token).detach()
            old, new = (before - top).exp(), (token - top).exp()
            total, weight = old * total + new * token, old * weight + new
            ys.append(total / weight)
        return torch.stack(ys, 1), lengths, (total, weight, top)


@sound
class ConvolvesByFFT(Base):
    """Its rounding reaches every token, long after its filter has died away."""

    def forward(self, x, lengths, state=None):
        x = self.embed(x)
        time, points = torch.arange(x.shape[1]), 2 * x.shape[1]
        kernel = torch.fft.rfft(0.01**time, points)[:, None]
        y = torch.fft.irfft(torch.fft.rfft(x, points, dim=1) * kernel, points, dim=1)[:, time]
        y = y if state is None else y + 0.01 ** (time[:, None] + 1) * state[:, None]
        return y, lengths, y[:, -1]


@sound
class HalfPrecisionInside(Kernel):
    def forward(self, x, lengths, state=None):
        x = self.embed(x).bfloat16()
        seen = torch.cat([x.new_zeros(len(x), 3, SIZE) if state is None else state, x], dim=1)
        return seen.unfold(1, 4, 1).tanh().sum(dim=-1).float(), lengths, seen[:, -3:]


@sound
class Checkpointed(Recurrent):
    def recur(self, x, state):
        return checkpoint(super().recur, x, state, use_reentrant=True)


@sound
class LockedDropout(TwoTensors):
    """One mask for all tokens, as in AWD-LSTM, which no patch of PyTorch's dropout removes."""

    def forward(self, x, lengths, state=None):
        mask = torch.empty_like(x[:, :1]).bernoulli_(0.5) if self.training else 1
        return super().forward(x * mask, lengths, state)


@loses(RETURNED)
class DetachesAmidNoise(LockedDropout):
    def keep(self, hidden, cell):
        return hidden.detach(), cell.detach()


@sound
class Frozen(Recurrent):
    """No gradient passes it, in windows or whole."""

    @torch.no_grad()
    def forward(self, x, lengths, state=None):
        return super().forward(x, lengths, state)
