from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from scipy.special import log_softmax

from seqexp.tasks.heads.ctc_search import prefix_beam_search, viterbi


def frames(seed, count, size):
    return log_softmax(1.5 * np.random.default_rng(seed).normal(size=(count, size)), axis=1)


def spelled(path):
    return tuple(symbol for symbol, _ in groupby(path) if symbol)


def all_paths(log_p):
    """For each string of labels, its paths with their probabilities."""
    count, size = log_p.shape
    found = defaultdict(dict)
    for path in product(range(size), repeat=count):
        found[spelled(path)][path] = np.exp(log_p[np.arange(count), list(path)].sum())
    return found


def plain_beam_search(log_p, beam):
    """Every prefix tries every label. A prefix has the probability of its paths that end in a
    blank, and of the others."""
    kept = {(): np.array([1.0, 0.0])}
    for p in np.exp(log_p):
        after = defaultdict(lambda: np.zeros(2))
        for prefix, (silent, spoken) in kept.items():
            after[prefix][0] += (silent + spoken) * p[0]
            for label in range(1, len(p)):
                repeats = prefix[-1:] == (label,)
                after[prefix][1] += repeats * spoken * p[label]
                after[*prefix, label][1] += (silent + (not repeats) * spoken) * p[label]
        kept = dict(sorted(after.items(), key=lambda item: -item[1].sum())[:beam])
    return list(next(iter(kept)))


def test_a_wide_beam_finds_the_likeliest_labels_where_greedy_search_does_not():
    missed = 0
    for seed, (count, size) in product(range(12), [(1, 3), (6, 2), (6, 3), (4, 5)]):
        log_p = frames(seed, count, size)
        probs = {labels: sum(entry.values()) for labels, entry in all_paths(log_p).items()}
        best = max(probs, key=probs.get)
        assert tuple(prefix_beam_search(log_p, size**count)) == best
        missed += spelled(log_p.argmax(axis=1)) != best
    assert missed > 5


@pytest.mark.parametrize("beam", [1, 2, 3, 8])
@pytest.mark.parametrize("size", [2, 3, 12])
def test_a_narrow_beam_prunes_as_the_plain_definition_does(beam, size):
    for seed in range(15):
        log_p = frames(seed, 30, size)
        assert prefix_beam_search(log_p, beam) == plain_beam_search(log_p, beam)


@pytest.mark.parametrize(("count", "size"), [(1, 3), (2, 2), (6, 3), (4, 4)])
def test_viterbi_finds_the_likeliest_path_of_any_labels(count, size):
    for seed in range(3):
        log_p = frames(seed, count, size)
        for labels, paths in all_paths(log_p).items():
            assert tuple(viterbi(log_p, list(labels))) == max(paths, key=paths.get)


def test_a_long_recording_does_not_underflow():
    path = np.tile([0, 1, 1, 0, 1, 2], 300)
    log_p = log_softmax(6.0 * np.eye(100)[path], axis=1)
    labels = prefix_beam_search(log_p, 4)
    assert labels == [1, 1, 2] * 300
    assert viterbi(log_p, labels) == path.tolist()


@pytest.mark.parametrize("log_p", [np.zeros((0, 3)), np.full((5, 3), np.nan)], ids=["none", "nan"])
def test_no_frames_or_a_diverged_model_give_no_labels(log_p):
    assert prefix_beam_search(log_p, 4) == []
    assert viterbi(log_p, []) == [0] * len(log_p)
