"""A one-way LSTM."""

from seqexp.models.recurrent import LSTMLayer, Recurrent


class LSTM(Recurrent):
    """A layer's state is a tuple of its (B, H) last outputs and its (B, H) cells."""

    layer_type = LSTMLayer
