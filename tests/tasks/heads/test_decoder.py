from itertools import product

import pytest
import torch

from seqexp.tasks.heads.decoder import Decoder, beam_search
from seqexp.training.run import run
from tests import harness


@pytest.fixture
def decoder():
    torch.manual_seed(3)
    decoder = Decoder(symbols=3, memory_size=4, size=8, attention_size=4).requires_grad_(False)
    decoder.head.weight *= 8
    decoder.head.bias[0] -= 2
    return decoder


def steps(decoder, y, labels):
    memory, state = decoder.start(y[None], torch.tensor([len(y)]))
    for previous in [0, *labels]:
        log_p, state = decoder(torch.tensor([previous]), memory, state)
        yield log_p[0]


def test_a_wide_beam_is_exhaustive_and_a_beam_of_one_is_greedy(decoder):
    y, lengths = torch.randn(8, 5, 4), torch.tensor([5, 3, 1, 4, 2, 5, 3, 3])
    limits = lengths.clamp(max=3)
    wide, scores = beam_search(decoder, *decoder.start(y, lengths), limits, beam=16)
    greedy, _ = beam_search(decoder, *decoder.start(y, lengths), limits, beam=1)
    assert wide != greedy
    for row, (length, limit) in enumerate(zip(lengths, limits, strict=True)):
        heard = y[row, :length]
        probs = {
            labels: sum(
                p[i] for p, i in zip(steps(decoder, heard, labels), [*labels, 0], strict=True)
            )
            for size in range(limit + 1)
            for labels in product([1, 2], repeat=size)
        }
        assert tuple(wide[row]) == max(probs, key=probs.get)
        assert scores[row].item() == pytest.approx(max(probs.values()).item(), abs=1e-5)
        likeliest = [int(p.argmax()) for p in steps(decoder, heard, greedy[row])]
        assert likeliest[:limit] == [*greedy[row], 0][:limit]


def test_the_end_token_is_a_target(tmp_path):
    ctc, seq2seq = (
        run(harness.experiment("tidigits", f"task={task}", "trainer.max_steps=1"), tmp_path / task)
        for task in ("ctc", "seq2seq")
    )
    assert seq2seq["test"]["targets"] == ctc["test"]["targets"] + ctc["splits"]["test"]["sequences"]
