import pytest

from seqexp import SeqexpError
from seqexp.reporting.comparison import compare
from seqexp.reporting.differences import baselines, differences, parse_baseline
from seqexp.reporting.loading import find_jobs
from seqexp.reporting.tables import against_baseline
from seqexp.reporting.warnings import warnings_of


@pytest.mark.parametrize(
    ("errors", "mean", "verdict"),
    [
        ([[2] * 20, [2] * 19 + [3], [2] * 19 + [1]], -0.1, "better"),
        ([[4] * 20, [4] * 19 + [3], [4] * 19 + [5]], 0.1, "worse"),
        ([[4] * 20], 0.1, "worse on one seed"),
        ([[3] * 20] * 2, 0, "same"),
        # The sequences agree, but one unlucky seed makes all of the difference...
        ([[3] * 20, [3] * 20, [9] * 20], 0.2, "unclear"),
        # ...or the seeds agree, but one sequence does.
        ([[3] * 19 + [9]] * 3, 0.03, "unclear"),
    ],
)
def test_a_verdict_needs_both_intervals(write_run, tmp_path, errors, mean, verdict):
    for seed, own in enumerate(errors):
        write_run({"batching": "padded", "seed": seed}, [3] * 20)
        write_run({"batching": "chunked", "seed": seed}, own)
    (comparison,) = compare(find_jobs(tmp_path))
    wer = differences(comparison, {})[0]
    assert (wer.metric, wer.arm.label, wer.verdict) == ("wer", "chunked", verdict)
    assert wer.over_seeds.mean == pytest.approx(mean)
    assert wer.over_sequences.low - 1e-9 <= mean <= wer.over_sequences.high + 1e-9


def test_a_higher_kappa_is_better(write_run, tmp_path):
    true = [0, 1, 2] * 10
    for model, predicted in [("gru", true[::-1]), ("lstm", true)]:
        ranks = {"true_rank": true, "predicted_rank": predicted}
        write_run({"model": model}, outputs=ranks, monitor="qwk")
    qwk = differences(*compare(find_jobs(tmp_path)), {"model": "gru"})[0]
    assert (qwk.arm.label, qwk.over_seeds.mean, qwk.verdict) == ("lstm", 2, "better on one seed")


@pytest.mark.parametrize(("seeds", "verdict"), [(1, "unclear"), (3, "worse on this test set")])
def test_one_test_sequence_gives_no_interval_over_sequences(write_run, tmp_path, seeds, verdict):
    for seed in range(seeds):
        write_run({"batching": "padded", "seed": seed}, [seed])
        write_run({"batching": "chunked", "seed": seed}, [seed + 5])
    (comparison,) = compare(find_jobs(tmp_path))
    wer = differences(comparison, {})[0]
    assert (wer.over_sequences.known, wer.verdict) == (False, verdict)
    assert "only 1 test sequence" in next(warnings_of(comparison))


@pytest.mark.parametrize(
    ("key", "values", "comparable"),
    [
        ("task", ("ctc", "seq2seq"), False),
        ("task", ("lognormal", "rmtpp"), True),
        ("task.class_weights", (None, {"rare": 5}), False),
        ("task.scale_floor", (0.05, 0.01), False),
        ("task.components", (4, 8), True),
    ],
)
def test_only_losses_of_one_kind_are_subtracted(write_run, tmp_path, key, values, comparable):
    for value in values:
        name = "event likelihood" if value in ("lognormal", "rmtpp") else None
        measures = [name, ["task.class_weights", "task.scale_floor"]]
        write_run({key: value}, result={"loss_measures": measures})
    (comparison,) = compare(find_jobs(tmp_path))
    assert [d.metric for d in differences(comparison, {})] == ["wer", *["loss"] * comparable]
    assert any("losses do not compare" in text for text in warnings_of(comparison)) != comparable


def test_each_arm_meets_the_baseline_that_shares_its_other_keys(write_run, tmp_path):
    for batching in ("padded", "chunked"):
        for lr in (0.001, 0.01):
            write_run({"batching": batching, "optim.lr": lr})
    comparisons = compare(find_jobs(tmp_path))

    def pairs(text):
        found = baselines(*comparisons, parse_baseline(text, comparisons))
        return {arm.label: base.label for arm, base in found.items()}

    assert pairs("batching=chunked") == {f"padded / {r}": f"chunked / {r}" for r in (0.001, 0.01)}
    assert list(pairs("batching=chunked,optim.lr=1e-2").values()) == ["chunked / 0.01"] * 3
    assert list(pairs(None).values()) == ["padded / 0.001"] * 3
    for wrong in ("batching=paded", "padded", "batchin=padded", ""):
        with pytest.raises(SeqexpError, match=r"batching=padded optim\.lr=0\.001"):
            pairs(wrong)


@pytest.mark.parametrize(
    ("errors", "header", "cell"),
    [
        ({0: 4, 1: 5, 2: 6}, "95% over seeds", "-4.84 to +44.84"),
        ({0: 0, 1: 9, 2: 9}, "each seed", "(-30.00, +60.00, +60.00)"),
        ({0: 4, 1: 5}, "each seed", None),
        ({0: 4}, "95% over seeds", None),
    ],
)
def test_a_useless_interval_gives_way_to_each_seeds_difference(
    write_run, tmp_path, errors, header, cell
):
    for seed in range(3):
        write_run({"batching": "padded", "seed": seed}, [3] * 10)
    for seed, count in errors.items():
        write_run({"batching": "chunked", "seed": seed}, [count] * 10)
    (comparison,) = compare(find_jobs(tmp_path))
    table = against_baseline(comparison, differences(comparison, {})[:1])
    cells = dict(zip(table.header, table.rows[0], strict=True))
    assert cells.get(header) == cell and "-" not in cells.values()
