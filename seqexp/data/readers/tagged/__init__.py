"""Sentences with a tag for each word. Stored runs name the reader by this path."""

from seqexp.data.readers.tagged.reader import Tagged

__all__ = ["Tagged"]
