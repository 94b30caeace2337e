import pytest

from seqexp.reporting.columns import cells, estimates, explain


@pytest.mark.parametrize(
    ("name", "values", "shown"),
    [
        ("loss", [9.5, 115.25, float("nan")], ["9.5000", "115.2500", "-"]),
        ("perplexity", [115.912, 98], ["115.91", "98.00"]),
        ("mae", [0.000123, 0.5, 0], ["0.000123", "0.500000", "0.000000"]),
        ("wer", [0.5, 1.25], ["50.00%", "125.00%"]),
    ],
)
def test_a_column_has_the_decimals_that_its_smallest_figure_needs(name, values, shown):
    assert cells(name, values) == shown


@pytest.mark.parametrize(
    ("name", "seeds", "shown"),
    [
        # At two degrees of freedom, the interval is 2.484 standard deviations to each side.
        ("accuracy", [0.4, 0.5, 0.6], "50.00% ± 24.84"),
        ("accuracy", [0.5], "50.00%"),
        ("accuracy", [0.69, 0.88], "78.50% (69.00, 88.00)"),
        ("accuracy", [0.5, 0.501], "50.05% (50.00, 50.10)"),
        ("accuracy", [0.8, 0.9, 1], "90.00% (80.00, 90.00, 100.00)"),
        ("auroc", [0.8, 0.9, 1], "0.9000 (0.8000, 0.9000, 1.0000)"),
        ("wer", [0.1, 0.2, 0.3], "20.00% (10.00, 20.00, 30.00)"),
        ("wer", [1, 1.1, 1.2], "110.00% ± 24.84"),
        ("wer", [0, 0, 0, 0, 0, 0.6], "10.00% (seeds 0.00 to 60.00)"),
        ("perplexity", [2, 3, 4], "3.0000 (2.0000, 3.0000, 4.0000)"),
        ("loss", [-0.1, 0, 0.1], "0.0000 ± 0.2484"),
        ("loss", [1, float("nan")], "-"),
    ],
)
def test_an_interval_needs_three_seeds_and_must_stay_in_the_metrics_range(name, seeds, shown):
    assert estimates(name, [seeds]) == [shown]


def test_a_column_shows_all_its_rows_alike_and_says_how():
    good, few, one = [0.4, 0.5, 0.6], [0.1, 0.2], [0.3]
    intervals, seeds = estimates("wer", [good, one]), estimates("wer", [good, few])
    assert intervals == ["50.00% ± 24.84", "30.00%"]
    assert seeds == ["50.00% (40.00, 50.00, 60.00)", "15.00% (10.00, 20.00)"]
    notes = [" ".join(explain([column])) for column in (intervals, seeds, ["30.00%"])]
    assert [("95%" in n, "Brackets" in n) for n in notes] == [(1, 0), (0, 1), (0, 0)]
