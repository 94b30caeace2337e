"""The rule that stops trials, on made-up validations."""

import itertools
import math
from pathlib import Path

import pytest

from seqexp.config.tuning import FIRST_STAGE, Candidate, Score, Standing, best_of, due
from seqexp.errors import SeqexpError
from seqexp.runs.directory import RunDirectory

RATES = [1, 2, 3, 4, 5, 6, 7]


def search(grid, early, final):
    """The winner's values, and those of all that trained to the end. None is a failure."""

    def standing(values, figure):
        first, last = (f(**values) for f in (early, figure))
        scores = [None if x is None else Score((x,), x) for x in (first, last)]
        status = "failed" if last is None else "paused"
        return Standing(Path(), status, "loss", scores[0], chosen=scores[1])

    arm = [Candidate(values, [], standing(values, early), FIRST_STAGE) for values in grid]
    while trials := due(arm):
        for trial in trials:
            trial.standing, trial.until = standing(trial.values, final), 1.0
    winner = best_of(arm)
    return winner and winner.values, [trial.values for trial in arm if trial.until == 1]


def grid_of(**keys):
    return [dict(zip(keys, each, strict=True)) for each in itertools.product(*keys.values())]


@pytest.mark.parametrize("leader", RATES)
@pytest.mark.parametrize("best", RATES)
def test_the_best_rate_wins_whichever_leads_early(leader, best):
    shuffled = grid_of(lr=[4, 1, 7, 3, 6, 2, 5])
    winner, ended = search(shuffled, lambda lr: abs(lr - leader), lambda lr: abs(lr - best))
    assert winner == {"lr": best}
    assert len(ended) == 3 or leader != best


def test_two_keys_follow_a_diagonal_valley():
    def final(lr, size):
        return 10 * abs(lr - size) + abs(lr - 6)

    grid = grid_of(lr=RATES, size=RATES)
    winner, ended = search(grid, lambda lr, size: lr + size, final)
    assert winner == {"lr": 6, "size": 6}
    assert {"lr": 1, "size": 7} not in ended


def test_each_name_gets_a_search_of_its_own():
    def early(optim, lr):
        return lr + 100 * (optim == "sgd")

    def final(optim, lr):
        return abs(lr - 6) - 0.5 if optim == "sgd" else lr

    assert search(grid_of(optim=["adamw", "sgd"], lr=RATES), early, final)[0]["optim"] == "sgd"


def test_a_stopped_trial_goes_on_if_all_the_promising_ones_fail():
    grid = grid_of(lr=RATES)
    assert search(grid, lambda lr: -lr, lambda lr: None if lr > 2 else -lr)[0] == {"lr": 2}
    assert search(grid, lambda lr: -lr, lambda lr: None) == (None, grid)
    assert search(grid, lambda lr: None, lambda lr: None) == (None, [])


def test_of_equals_the_first_listed_wins():
    assert search(grid_of(lr=[2, 1, 3]), lambda lr: lr, lambda lr: 0)[0] == {"lr": 2}


@pytest.mark.parametrize("status", ["paused", "finished", "failed"])
def test_the_early_score_ignores_what_came_after_the_first_stage(status, tmp_path):
    run = RunDirectory(tmp_path)
    run.write_config({})
    valid = {"loss": 1.0, "accuracy": 0.9, "targets": 9}
    run.write_json(run.result, {"monitor": "accuracy", "budget": 100, "valid": valid})
    curve = [(10, 1.0, 0.5), (20, math.nan, 0.8), (30, 1.0, 0.6), (40, 1.0, 0.9)]
    for tokens, loss, accuracy in curve:
        figures = {"loss": loss, "accuracy": accuracy}
        run.append_metrics({"split": "valid", "tokens": tokens, **valid, **figures})
    standing = Standing.read(tmp_path, status)
    assert (standing.early.value, standing.share) == (0.6, 0.3)
    assert (standing.chosen is None) == (status == "failed")


def test_a_trial_whose_validations_are_lost_does_not_just_lose(tmp_path):
    with pytest.raises(SeqexpError, match=r"metrics\.jsonl, which is damaged"):
        Standing.read(tmp_path, "paused")
    assert Standing.read(tmp_path, "failed").early is None
