"""Pairs of texts. Stored runs name the reader by this path."""

from seqexp.data.readers.pairs.reader import Pairs

__all__ = ["Pairs"]
