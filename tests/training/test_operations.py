"""The count of a step's operations that `python -m benchmarks operations` reports."""

from benchmarks.operations import count
from tests import harness


def test_a_stateful_speech_step_takes_150_operations_at_most_for_any_number_of_rows():
    def totals(rows):
        experiment = harness.experiment(
            "tidigits", "batching=stateful", f"batching.batch_size={rows}"
        )
        # The first step also makes the optimiser's state.
        return [step.operations.total() for step in count(experiment, 12)[1:]]

    assert all(100 < max(totals(rows)) <= 150 for rows in (2, 4, 8))
