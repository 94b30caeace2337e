import pytest

from seqexp.runs.summary import describe_notes


@pytest.mark.parametrize(
    ("many", "one"),
    [
        ("sequences dropped by max_length", "sequence dropped by max_length"),
        ("test sequences too short", "test sequence too short"),
        ("missing values, seen as masks", "missing value, seen as masks"),
        ("news sources that training has too", "news source that training has too"),
        ("array(s) not used", "array(s) not used"),
        ("time series skipped", "time series skipped"),
        ("classes merged", "classes merged"),
    ],
)
def test_a_count_of_one_takes_the_singular_where_it_is_regular(many, one):
    lines = describe_notes({"train": {many: 1}, "test": {many: 1001}})
    assert lines == [f"In train: 1 {one}.", f"In test: 1,001 {many}."]
