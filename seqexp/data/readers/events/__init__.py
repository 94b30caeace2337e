"""Events in time. Stored runs name the reader by this path."""

from seqexp.data.readers.events.reader import Events

__all__ = ["Events"]
