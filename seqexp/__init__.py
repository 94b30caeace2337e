"""Experiments on variable-length sequences, with batching as a variable.

Tensor shapes in docstrings use one legend: B rows, T tokens in a row, N real tokens in a
batch, D input features, H hidden units, V vocabulary entries, L labels in a row.
"""

from seqexp.batching.bucketed import Bucketed
from seqexp.batching.padded import Padded
from seqexp.batching.sampler import BatchSampler
from seqexp.errors import SeqexpError

__all__ = ["BatchSampler", "Bucketed", "Padded", "SeqexpError"]
