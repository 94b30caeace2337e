from itertools import groupby

import numpy as np
import pytest
import torch

from seqexp.data.targets import Transcript
from seqexp.tasks.heads import ctc_decoder
from seqexp.tasks.heads.ctc_decoder import BEAM_WINDOW, WINDOW, CTCDecoder
from seqexp.tasks.heads.ctc_search import prefix_beam_search, viterbi
from seqexp.tasks.heads.word_times import Speller, text_of

SYMBOLS = ["<blank>", "<unk>", *"abcdef"]
TARGET = Transcript(symbols=SYMBOLS, unit="word")


def outputs(count, sharpness, seed=0):
    """Noise around a path whose runs of labels and of blanks last a few outputs."""
    random = np.random.default_rng(seed)
    symbols = random.integers(2, len(SYMBOLS), count) * (random.random(count) < 0.5)
    path = symbols.repeat(random.integers(1, 6, count))[:count]
    logits = sharpness * np.eye(len(SYMBOLS))[path] + random.normal(size=(count, len(SYMBOLS)))
    return torch.tensor(logits).float().log_softmax(dim=1)


def decoded(pieces, beam=1, target=TARGET):
    decoder = CTCDecoder(target, beam)
    for piece in pieces:
        decoder.feed(piece)
        (words,), (log_probability,) = CTCDecoder.guesses([decoder])
    return decoder.settled + words, log_probability


def exact(log_probs, labels):
    lengths = [len(log_probs)], [len(labels)]
    loss = torch.nn.functional.ctc_loss
    return -loss(log_probs.double(), torch.tensor(labels), *lengths, reduction="sum").item()


def labels_of(words):
    return [SYMBOLS.index(word) for word in text_of(words).split()]


@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize("sharpness", [2, 4, 8])
def test_greedy_windows_give_the_words_and_the_probability_of_the_whole(sharpness, unit):
    target = Transcript(symbols=[*SYMBOLS[:-1], " " if unit == "char" else "f"], unit=unit)
    log_probs = outputs(5 * WINDOW, sharpness)
    path = log_probs.argmax(dim=1).tolist()
    labels = [symbol for symbol, _ in groupby(path) if symbol]
    words, log_probability = decoded([log_probs], target=target)
    assert text_of(words) == target.decode(labels)
    assert words == Speller(target).ending(path)
    assert log_probability == pytest.approx(exact(log_probs, labels), rel=1e-6)


def test_a_beam_over_one_window_is_the_plain_search():
    log_probs = outputs(BEAM_WINDOW, 2)
    path = viterbi(log_probs.numpy(), prefix_beam_search(log_probs.numpy(), 8))
    assert decoded([log_probs], 8)[0] == Speller(TARGET).ending(path)


@pytest.mark.parametrize("sharpness", [2, 4])
def test_a_beam_over_many_windows_finds_labels_as_likely_as_one_search_does(sharpness):
    log_probs = outputs(2 * BEAM_WINDOW, sharpness)
    words, log_probability = decoded([log_probs], 8)
    assert log_probability == pytest.approx(exact(log_probs, labels_of(words)), rel=1e-6)
    assert log_probability >= exact(log_probs, prefix_beam_search(log_probs.numpy(), 8))
    assert log_probability > decoded([log_probs])[1]


@pytest.mark.parametrize("beam", [1, 4])
def test_the_pieces_change_nothing(beam):
    window = WINDOW if beam == 1 else BEAM_WINDOW
    log_probs = outputs(3 * window, 3)
    cuts = [0, 1, 1, 300, window, window + 1, 2 * window + 200]
    assert decoded(log_probs.tensor_split(cuts), beam) == decoded([log_probs], beam)


@pytest.mark.parametrize(("symbol", "words"), [(0, []), (2, [("a", 0, 3 * BEAM_WINDOW)])])
def test_a_run_may_outlast_many_windows(symbol, words):
    log_probs = (30 * torch.eye(len(SYMBOLS))[[symbol] * 3 * BEAM_WINDOW]).log_softmax(dim=1)
    assert decoded([log_probs], 4) == (words, pytest.approx(0, abs=1e-6))


def test_no_sum_over_paths_is_much_longer_than_a_window(monkeypatch):
    widths, real = [], ctc_decoder.ctc

    def watched(y, *others):
        widths.append(y.shape[1])
        return real(y, *others)

    monkeypatch.setattr(ctc_decoder, "ctc", watched)
    decoded([outputs(10 * WINDOW, 4)])
    assert max(widths) < 1.2 * WINDOW
    assert len(widths) <= 20
