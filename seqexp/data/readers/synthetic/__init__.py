"""`dataset=synthetic`: parity, associative recall and selective copying."""

from seqexp.data.readers.synthetic.reader import Synthetic

__all__ = ["Synthetic"]
