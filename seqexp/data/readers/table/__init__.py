"""Long tables. Stored runs name the reader by this path."""

from seqexp.data.readers.table.reader import Table

__all__ = ["Table"]
