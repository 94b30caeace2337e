"""Running text. Stored runs name the reader by this path."""

from seqexp.data.readers.text.reader import Text

__all__ = ["Text"]
