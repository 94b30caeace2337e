"""A one-way GRU."""

from seqexp.models.recurrent import GRULayer, Recurrent


class GRU(Recurrent):
    """A layer's state is its (B, H) last outputs."""

    layer_type = GRULayer
