"""CTC's loss (Graves et al., 2006), and which sequences have one.

An alignment needs an output for each label, and one for a blank between equal neighbours.
`ctc_loss` applies that rule to a batch on the device, and `feasible` to a corpus on the host.
"""

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch, mask_of
from seqexp.data.corpus import Corpus, Ragged
from seqexp.errors import SeqexpError
from seqexp.models.kernels.ctc import ctc
from seqexp.tasks.probe import Probe

BLANK = 0
_NO_DELAY = "A backbone or encoder that subsamples needs dataset.delay=0."


def after_delay(y: Tensor, lengths: Tensor, batch: Batch, delay: int) -> tuple[Tensor, Tensor]:
    """The outputs at which a model may answer, and their lengths, which may be negative."""
    if delay and y.shape[1] < batch.rows.lengths.max():
        raise SeqexpError(_NO_DELAY)
    return y[:, delay:], lengths - delay


def ctc_loss(log_probs: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """(B,) losses of the batch's labels, and whether each row is feasible. Others' losses are 0."""
    labels, counts = batch["labels"], batch["labels_lengths"]
    repeats = (labels[:, 1:] == labels[:, :-1]) & mask_of(counts, labels.shape[1])[:, 1:]
    fits = lengths >= counts + repeats.sum(dim=1)
    return negative_log_likelihood(log_probs, lengths, labels, counts * fits) * fits, fits


def feasible(corpus: Corpus, delay: int, probe: Probe) -> np.ndarray:
    """Whether the model gives each sequence enough outputs for its labels."""
    if delay and probe.subsamples(corpus):
        raise SeqexpError(_NO_DELAY)
    labels: Ragged = corpus.sequences["labels"]
    repeats = np.diff(labels.values, prepend=-1) == 0
    repeats[labels.offsets[:-1][labels.lengths > 0]] = False
    needed = delay + labels.lengths + Ragged(repeats, labels.offsets).sums()
    return probe.has_outputs(corpus, needed)


def negative_log_likelihood(y: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """(B,) losses of (B, L) labels, from (B, T, V) log-probabilities.

    PyTorch's CTC is slower on a CPU. On CUDA it reads the lengths on the host, and its backward
    pass is not deterministic.
    """
    # In float32 the sum over paths is too coarse for the small losses of a well-trained model.
    y = y.to(torch.float32 if torch.is_grad_enabled() else torch.float64)
    return ctc(y, lengths, labels, counts)
