"""Speech. Stored runs name the reader by this path."""

from seqexp.data.readers.speech.reader import Speech

__all__ = ["Speech"]
