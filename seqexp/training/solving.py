"""What is fitted without gradients: a backbone's constants, and an output layer in closed form."""

import logging

import numpy as np
import torch
from torch import nn

from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.batching.strategy import Strategy
from seqexp.data.corpus import Corpus
from seqexp.models.backbone import FeatureMap
from seqexp.tasks.baselines.ridge import Part, groups_of, solve
from seqexp.tasks.composed import ComposedTask
from seqexp.tasks.heads.labelled import SequenceLabelHead
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.embedding import embed
from seqexp.utils.randomness import generator

log = logging.getLogger(__name__)

_BLOCK_TOKENS = 1 << 20
_BLOCK_SEQUENCES = 64
_CPU = torch.device("cpu")


@torch.no_grad()
def adapt_backbone(task: Task, corpus: Corpus, seed: int, device: torch.device) -> None:
    """Show a `FeatureMap` the training sequences in a random order, for as long as it reads."""
    if isinstance(task, ComposedTask) and isinstance(task.backbone, FeatureMap):
        task.eval()
        random = generator(seed, 0, "adapt")
        order = random.permutation(len(corpus))[:, None]
        batches = (collate(corpus, Rows.whole(each, corpus.lengths), device) for each in order)
        task.backbone.adapt((task.inputs(batch, None)[0][0] for batch in batches), random)


@torch.no_grad()
def solve_head(task: Task, corpus: Corpus, strategy: Strategy, machine: Machine) -> float:
    """Fit the output layer to every labelled sequence. Returns the leave-one-out loss."""
    head = task.objective
    assert isinstance(task, ComposedTask) and isinstance(head, SequenceLabelHead)
    labels, known = head.labels(corpus)
    labelled = np.flatnonzero(known)

    def vectors(indices: np.ndarray) -> np.ndarray:
        sequences = labelled[indices]
        block_of = corpus.lengths[sequences].cumsum() // _BLOCK_TOKENS
        blocks = np.split(sequences, np.flatnonzero(np.diff(block_of)) + 1)
        masks = (np.isin(np.arange(len(corpus)), block) for block in blocks)
        rows = np.vstack([embed(task, corpus.select(mask), strategy, machine) for mask in masks])
        return rows[:, : len(head.emphasis)]

    def summaries(indices: np.ndarray) -> np.ndarray:
        assert head.summary is not None
        blocks = np.array_split(labelled[indices], -(-len(indices) // _BLOCK_SEQUENCES))
        rows = (Rows.whole(block, corpus.lengths) for block in blocks)
        return np.vstack([head.summary(collate(corpus, each, _CPU)) for each in rows])

    parts = [Part(vectors, head.emphasis), *([Part(summaries, None)] if head.summary else [])]
    groups = groups_of(corpus, task.codec.declare_input())[known]
    solution = solve(parts, labels[known], groups, head.scorer.learners(False)[0])
    # Processes on other machines may have rounded differently.
    model, penalty, loss = machine.world.on_leader(lambda: solution)
    (layer,) = (module for module in head.output.modules() if isinstance(module, nn.Linear))
    layer.weight.copy_(torch.tensor(model.weights.T))
    layer.bias.copy_(torch.tensor(model.bias))
    log.info("Leave-one-out chose a ridge penalty of %.2g, with a loss of %.4f.", penalty, loss)
    return loss
