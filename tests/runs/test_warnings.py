import pytest

from seqexp.runs.warnings import result_warnings


def warnings(values, monitor="loss", best=None, **more):
    lines = [{"split": "valid", "step": n, monitor: v} for n, v in enumerate(values, 1)]
    best = best or len(values)
    result = {"monitor": monitor, "steps": len(values), "best_step": best, "test": {}}
    return result_warnings(result | {"valid": lines[best - 1]} | more, lines)


@pytest.mark.parametrize(
    ("values", "monitor", "best", "improving"),
    [
        ([4, 3, 2, 1.9], "loss", None, True),
        ([4, 3, 2, 1.99], "loss", None, False),
        ([-1, -1.5, -2, -2.1], "loss", None, True),
        ([9, 8, 7, 6, 5, 4, 2, 3], "loss", 7, False),
        ([0.5, 0.9, 0.98, 0.985], "accuracy", None, True),
        ([0.5, 1.0, 1.0, 1.0], "accuracy", None, False),
        ([None, None, 1], "loss", None, False),
        ([1], "loss", None, False),
    ],
)
def test_still_improving(values, monitor, best, improving):
    assert ["still improving" in w for w in warnings(values, monitor, best)] == [True] * improving


def test_each_metric_is_held_against_the_baseline_that_is_best_at_it():
    test = {"loss": 1.0, "targets": 9, "accuracy": 0.773, "mae": 2.0, "del": 0.5, "auroc": None}
    baselines = [
        {"name": "chain", "loss": 1.5, "targets": 9, "accuracy": 0.8, "mae": 2.0, "del": 0.0},
        {"name": "repeat", "accuracy": 0.86, "auroc": 0.5},
    ]
    assert warnings([1], test=test, baselines=baselines) == [
        'The model does not beat the baseline "repeat" in test accuracy (77.30% against 86.00%).',
        'The model does not beat the baseline "chain" in test mae (2.0000 against 2.0000).',
    ]
    assert warnings([1], test={"loss": 1.0, "accuracy": 0.9}, baselines=baselines) == []
