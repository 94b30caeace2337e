"""Pen paths. Stored runs name the reader by this path."""

from seqexp.data.readers.handwriting.reader import Handwriting

__all__ = ["Handwriting"]
