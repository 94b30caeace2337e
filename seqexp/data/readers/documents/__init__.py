"""Labelled documents. Stored runs name the reader by this path."""

from seqexp.data.readers.documents.reader import Documents

__all__ = ["Documents"]
