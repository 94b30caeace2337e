"""Backbones that subsample as a user's might, without declaring it."""

from torch.nn.functional import avg_pool1d

from seqexp.models.lstm import LSTM


class Strided(LSTM):
    """Rounds the number of outputs up."""

    def __init__(self, input_size, factor=1, **sizes):
        super().__init__(input_size, **sizes)
        self.factor = factor

    def count(self, tokens):
        return -(-tokens // self.factor)

    def thin(self, y):
        return y[:, :: self.factor]

    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return self.thin(y), self.count(lengths), state


class Pooled(Strided):
    """Rounds it down."""

    def count(self, tokens):
        return tokens // self.factor

    def thin(self, y):
        return avg_pool1d(y.mT, self.factor, ceil_mode=True).mT


class Guarded(Strided):
    """Leaves a single token as it is, lengths and all."""

    def forward(self, x, lengths, state=None):
        return (Strided if x.shape[1] > 1 else LSTM).forward(self, x, lengths, state)


def subsampling(kind, factor):
    return f"model._target_={kind.__module__}.{kind.__name__}", f"+model.factor={factor}"
