"""The step, the epochs and the vocabulary that are left to the data."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.vocabulary import covering_count
from tests import harness


def left(config):
    trainer = config["trainer"]
    return config["batching"]["tokens_per_step"], trainer["epochs"], trainer["patience"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], ("auto", "auto", None)),
        (["trainer.epochs=10"], ("auto", 10, 10)),
        (["dataset.suggests.epochs=10"], ("auto", 10, 10)),
        (["batching.tokens_per_step=1024", "trainer.patience=10"], (1024, "auto", 10)),
        (["batching.batch_size=4"], (None, "auto", None)),
        (["dataset.suggests.min_steps=null"], (1024, 10, 10)),
        (["experiment=own"], (64, 10, 10)),
    ],
)
def test_only_what_the_user_did_not_choose_is_left_to_the_data(overrides, expected, tmp_path):
    (tmp_path / "experiment").mkdir()
    own = "# @package _global_\ntrainer: {epochs: 10}\ndataset: {suggests: {tokens_per_step: 64}}"
    (tmp_path / "experiment" / "own.yaml").write_text(own)
    assert left(compose(["dataset=arrays", *overrides], tmp_path)) == expected


@pytest.mark.parametrize(
    ("overrides", "sequences", "length", "tokens", "epochs"),
    [
        ([], 100_000, 20, 1024, 10),
        ([], 320, 10, 200, 63),
        ([], 40, 500, 4000, 100),
        (["task=tagging"], 40, 500, 1024, 52),
        ([], 1000, 100_000, 16_384, 10),
        ([], 1, 1, 1, 100),
        (["task=tagging", "batching=stateful"], 1, 6400, 400, 10),
        (["task=tagging"], 1, 6400, 400, 100),
        (["batching=stateful"], 320, 10, 200, 63),
        (["batching=padded", "batching.batch_size=8"], 320, 10, None, 25),
    ],
)
def test_the_rules(overrides, sequences, length, tokens, epochs):
    experiment = assemble(compose(["dataset=arrays", "model=lstm", *overrides]))
    sized = experiment.sized(np.full(sequences, length))
    assert (sized.strategy.tokens_per_step, sized.trainer.epochs) == (tokens, epochs)


def test_a_users_patience_is_not_reported_as_chosen():
    chosen = [
        assemble(compose(["dataset=arrays", *o])).chosen for o in ([], ["trainer.patience=3"])
    ]
    assert chosen[0].keys() - chosen[1].keys() == {"trainer.patience"}


def test_the_vocabulary_keeps_98_percent_of_the_text_and_no_word_seen_once():
    assert covering_count(Counter(a=90, b=5, c=3, d=2)) == 3
    assert covering_count(Counter(a=94, b=4, c=2)) == 4
    assert covering_count(Counter("abc")) == 2


@pytest.mark.usefixtures("without_pictures")
def test_the_choice_is_printed_stored_and_can_be_raised(cli):
    short = "dataset.suggests.min_steps=1", "model.hidden_size=4", "trainer.max_steps=2"
    code, _, err = cli(*harness.sample("documents"), *short, "hydra.run.dir=run")
    chosen = json.loads(Path("run/result.json").read_text())["chosen"]
    assert (code, chosen["trainer.epochs"]) == (0, 6)
    assert f"batching.tokens_per_step={chosen['batching.tokens_per_step']} trainer.epochs=6" in err
    assert cli("resume=run", "trainer.epochs=5").code == 1
    code, _, err = cli("resume=run", "trainer.epochs=7", "trainer.max_steps=3")
    assert (code, "From 6 epochs to 7" in err) == (0, True)
