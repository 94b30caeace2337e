from pathlib import Path

import pytest

from seqexp.reporting.jobs import Job
from seqexp.reporting.keys import means, varied_keys
from seqexp.reporting.loading import find_jobs
from seqexp.reporting.paths import ShortPaths


def test_keys_that_follow_from_others_are_not_named(write_run, tmp_path):
    for batching, window in [("padded", None), ("chunked", 16)]:
        for seed, size in enumerate((64, 128)):
            follow = {"task.embedding_size": size, "batching.window": window, "seed": seed}
            write_run({**follow, "batching": batching, "model.hidden_size": size})
    assert varied_keys(find_jobs(tmp_path)) == ["batching", "model.hidden_size"]


def test_a_confound_from_the_command_line_is_named(write_run, tmp_path):
    write_run({"batching": "padded", "optim.lr": 0.1})
    write_run({"batching": "chunked", "optim.lr": 1}, environment={"overrides": ["++optim.lr=1"]})
    assert varied_keys(find_jobs(tmp_path)) == ["batching", "optim.lr"]


def test_the_overridden_key_is_named_and_not_its_echo(write_run, tmp_path):
    for size in (64, 128):
        given = {"overrides": [f"task.size={size}", "model=lstm"]}
        write_run({"model.size": size, "task.size": size}, environment=given)
    assert varied_keys(find_jobs(tmp_path)) == ["task.size"]


def test_a_suggestion_that_no_setting_follows_sets_no_run_apart(write_run, tmp_path):
    write_run({"seed": 0})
    write_run({"seed": 1, "dataset.suggests": {"shortcut": False}})
    assert varied_keys(find_jobs(tmp_path)) == []


def test_values_match_however_they_are_spelled():
    assert means("1e-3", 0.001) and means("False", False) and means("null", None)
    assert means("[1,2]", [1, 2]) and means("1", 1.0)
    assert not means("0.01", 0.001) and not means("padded", "bucketed")


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (["/x/a", "/y/b/", None], ["a", "b", None]),
        (["/x/a/best", "/x/b/best", "/x/b/best"], ["a/best", "b/best", "b/best"]),
        (["/x/a", "a", "y/b"], ["x/a", "a", "y/b"]),
        ([["/x/a", "/x/b"], "C:\\data\\c", "//host/share/d"], [["a", "b"], "c", "d"]),
        (["/", "\\s+"], ["/", "\\s+"]),
        (["/a", "a"], ["/a", "a"]),
    ],
)
def test_paths_are_cut_to_what_tells_them_apart(values, shown):
    jobs = [Job("", Path(), "failed", settings={"key": value}) for value in values]
    assert [ShortPaths.of(jobs).settings(job)["key"] for job in jobs] == shown


def test_a_suggestion_that_goes_straight_to_the_encoder_is_named(write_run, tmp_path):
    for share in (0.1, 0.3):
        write_run({"dataset.suggests": {"word_dropout": share}})
    assert varied_keys(find_jobs(tmp_path)) == ["dataset.suggests.word_dropout"]
