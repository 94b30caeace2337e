import pytest

from seqexp.reporting.cautions import cautions
from seqexp.reporting.comparison import compare
from seqexp.reporting.loading import find_jobs

GPU = {"hardware": {"cpu": "Z80", "gpu": "H100"}}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        ({"result": {"steps": 21}}, None),
        ({"result": {"steps": 40}}, "tokens per step, from 50 [chunked] to 100 [padded]"),
        ({"result": {"steps": 10, "tokens": 1000}}, "tokens trained on"),
        ({"result": {"data": "stand-in: digits"}}, "not results on a published corpus"),
        ({"result": {"test": {"wer": 0.1, "joined": True}}}, "joined text"),
        ({"environment": {"data_fingerprint": "bb"}}, "differ in data"),
        ({"environment": GPU}, "H100"),
        ({"environment": {"threads": 8}}, "differ in hardware"),
        ({"environment": {"resumed": [GPU | {"threads": 2}]}}, "differ in hardware"),
        ({"environment": {"code_sha256": "ff"}}, "differ in software"),
    ],
)
def test_each_unfairness_gives_its_one_warning(write_run, tmp_path, change, expected):
    for seed in (0, 1):
        write_run({"batching": "padded", "seed": seed})
        write_run({"batching": "chunked", "seed": seed}, **change)
    found = list(cautions(*compare(find_jobs(tmp_path))))
    assert [expected in text for text in found] == ([True] if expected else [])


def test_missing_seeds_are_pointed_out(write_run, tmp_path):
    write_run({"batching": "padded"})
    write_run({"batching": "chunked"})
    assert "One seed" in next(cautions(*compare(find_jobs(tmp_path))))
    write_run({"batching": "padded", "seed": 1})
    assert "chunked has 1" in next(cautions(*compare(find_jobs(tmp_path))))


@pytest.mark.parametrize(("best", "warned"), [(1, True), (2, False), (3, True)])
def test_a_pick_at_the_end_of_its_range_is_pointed_out(write_run, tmp_path, best, warned):
    for lr in (1, 2, 3):
        write_run({"optim.lr": lr}, valid=[0.1 if lr == best else 0.2])
    found = cautions(*compare(find_jobs(tmp_path), ["optim.lr"]))
    assert any("wider range" in text for text in found) == warned


def test_unpicked_rates_point_to_select(write_run, tmp_path):
    write_run({"optim.lr": 1})
    write_run({"optim.lr": 2})
    for select in ([], ["optim.lr"]):
        found = cautions(*compare(find_jobs(tmp_path), select))
        assert any("--select optim.lr" in text for text in found) != bool(select)
