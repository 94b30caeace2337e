import math

import pytest

from seqexp.data.cache import prepare
from seqexp.training.run import run
from tests import harness


@pytest.mark.parametrize("tied", [True, False])
def test_tying_with_an_embedding_of_another_size(tied):
    experiment = harness.experiment("ptb", f"task.tied={tied}", "task.embedding_size=5")
    task = experiment.build_task(prepare(experiment.reader).codec)
    assert (task.head.output.weight is task.encoder.embedding.weight) == tied
    assert task.head.output.in_features == (5 if tied else 8)


def test_it_learns_a_fixed_sentence_and_the_unigram_does_not(tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.txt").write_text("a b a c\n" * 40)
    settings = ["model.num_layers=1", "model.dropout=0", "optim.lr=0.05", "trainer.epochs=10"]
    settings.append("dataset.allow_repeats=true")
    result = run(harness.experiment("ptb", f"dataset.root={tmp_path}", *settings), tmp_path / "run")
    assert result["test"]["targets"] == 200
    assert result["test"]["perplexity"] == pytest.approx(math.exp(result["test"]["loss"]))
    assert result["test"]["perplexity"] < 1.1
    unigram = -(2 * math.log(81 / 205) + 3 * math.log(41 / 205)) / 5
    assert result["baseline"]["loss"] == pytest.approx(unigram)
