"""Numeric arrays. Stored runs name the reader by this path."""

from seqexp.data.readers.arrays.reader import Arrays

__all__ = ["Arrays"]
