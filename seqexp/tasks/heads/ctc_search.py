"""Searches over one sequence's (T, V) CTC log-probabilities: for labels, and for their path."""

import heapq

import numpy as np
from numpy import ndarray

from seqexp.models.kernels.jit import jit
from seqexp.tasks.heads.ctc_loss import BLANK


def prefix_beam_search(log_probs: ndarray, beam: int) -> list[int]:
    """The likeliest labels, keeping the `beam` likeliest prefixes after each frame.

    A prefix's probability is summed over all of its paths that stayed in the beam.
    """
    log_probs = np.ascontiguousarray(log_probs, np.float64)
    # No prefix can send more than `beam` extensions into the beam. One further label makes up for
    # its last one, which counts for less, since it must follow a blank.
    count = min(beam + 1, log_probs.shape[1] - 1)
    costs = -log_probs[:, 1:]
    likely = np.argpartition(costs, count - 1, axis=1)[:, :count]
    order = np.take_along_axis(costs, likely, axis=1).argsort(axis=1)
    return _search(log_probs, 1 + np.take_along_axis(likely, order, axis=1), beam)


def viterbi(log_probs: ndarray, labels: list[int]) -> list[int]:
    """Each frame's symbol on the likeliest path that spells the labels, which must have one."""
    states = np.full(2 * len(labels) + 1, BLANK, np.int64)
    states[1::2] = labels
    return _viterbi(np.ascontiguousarray(log_probs, np.float64), states).tolist()


@jit
def _search(log_probs: ndarray, ranked: ndarray, beam: int) -> list[int]:
    """`ranked` (T, K) has the labels worth trying at each frame, the likeliest first."""
    size = log_probs.shape[1]
    # Prefixes are the nodes of a trie, so that one which leaves the beam and returns is still its
    # children's parent. `slot` is a node's index in the beam, or -1.
    parent, last, slot = [0], [BLANK], [0]
    children = {-1: -1}
    # The beam, with the log-probabilities of the paths that end in a blank, and in a label.
    nodes, in_blank, in_label = [0], [0.0], [-np.inf]

    for t in range(len(log_probs)):
        frame = log_probs[t]
        total = [np.logaddexp(in_blank[i], in_label[i]) for i in range(len(nodes))]
        # A candidate is its score, a slot, a further label or a blank, and its two parts.
        heap = [(0.0, 0, 0, 0.0, 0.0) for _ in range(0)]
        for i, node in enumerate(nodes):
            spoken = in_label[i]
            j = slot[parent[node]]
            if node and j >= 0:
                repeats = last[node] == last[parent[node]]
                spoken = np.logaddexp(spoken, in_blank[j] if repeats else total[j])
            silent, spoken = total[i] + frame[BLANK], spoken + frame[last[node]]
            heapq.heappush(heap, (np.logaddexp(silent, spoken), i, BLANK, silent, spoken))

        for i, node in enumerate(nodes):
            for label in ranked[t]:
                floor = heap[0][0] if len(heap) == beam else -np.inf
                if not total[i] + frame[label] > floor:
                    break
                score = frame[label] + (in_blank[i] if label == last[node] else total[i])
                key = node * size + label
                # An extension that is in the beam already has been added to it above.
                if score > floor and not (key in children and slot[children[key]] >= 0):
                    if len(heap) == beam:
                        heapq.heappop(heap)
                    heapq.heappush(heap, (score, i, label, -np.inf, score))

        for node in nodes:
            slot[node] = -1
        before = nodes
        nodes, in_blank, in_label = nodes[:0], in_blank[:0], in_label[:0]
        for _, i, label, silent, spoken in heap:
            node = before[i]
            if label != BLANK:
                key = node * size + label
                if key not in children:
                    children[key] = len(parent)
                    parent.append(node)
                    last.append(label)
                    slot.append(-1)
                node = children[key]
            slot[node] = len(nodes)
            nodes.append(node)
            in_blank.append(silent)
            in_label.append(spoken)

    best = 0
    for i in range(len(nodes)):
        if np.logaddexp(in_blank[i], in_label[i]) > np.logaddexp(in_blank[best], in_label[best]):
            best = i
    node = nodes[best]
    labels = last[:0]
    while node:
        labels.append(last[node])
        node = parent[node]
    return labels[::-1]


@jit
def _viterbi(log_probs: ndarray, states: ndarray) -> ndarray:
    """`states` are the labels with a blank around each. A path moves on by up to two a frame."""
    moves = np.zeros((len(log_probs), len(states)), np.int8)
    scores = np.full(len(states), -np.inf)
    scores[0] = 0
    for t in range(len(log_probs)):
        # Going down the states, those below still hold the scores of the frame before.
        for s in range(len(states) - 1, -1, -1):
            move = 0
            if s > 0 and scores[s - 1] > scores[s]:
                move = 1
            if s > 1 and states[s] != states[s - 2] and scores[s - 2] > scores[s - move]:
                move = 2
            moves[t, s] = move
            scores[s] = scores[s - move] + log_probs[t, states[s]]

    path = np.empty(len(log_probs), np.int64)
    s = len(states) - 1
    if s > 0 and scores[s - 1] > scores[s]:
        s -= 1
    for t in range(len(log_probs) - 1, -1, -1):
        path[t] = states[s]
        s -= moves[t, s]
    return path
