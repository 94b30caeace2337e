import pytest

from seqexp import SeqexpError
from seqexp.reporting.loading import find_jobs
from seqexp.runs.directory import RunDirectory


def test_a_run_is_its_own_sweep(write_run):
    (job,) = find_jobs(write_run({"optim.lr": 0.1}).path)
    assert (job.name, job.status, job.settings["optim.lr"]) == ("job00", "finished", 0.1)
    assert job.outputs["word_errors"].tolist() == [1, 0, 2, 1] * 3


def test_runs_are_found_at_any_depth_and_once(write_run, tmp_path):
    run = write_run(name="a/deep/run")
    (tmp_path / "link").symlink_to(run.path)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert [job.name for job in find_jobs(tmp_path)] == ["a/deep/run"]


def test_every_unfinished_job_has_its_reason(write_run, tmp_path):
    write_run(result={"status": "failed", "error": "The loss is not finite."})
    write_run(result={"status": "interrupted", "interrupted_by": "SIGTERM"})
    write_run(result={"status": "interrupted"})
    refused = RunDirectory(tmp_path / "refused")
    refused.write_json(refused.result, {"status": "failed", "error": "It looks ahead."})
    assert [(job.status, job.reason) for job in find_jobs(tmp_path)] == [
        ("failed", "The loss is not finite."),
        ("interrupted", "Stopped by SIGTERM at step 20."),
        ("interrupted", "It was killed, or it is still running."),
        ("refused", "It looks ahead."),
    ]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("result.json", '{"format": 1, "sta'),
        ("result.json", '{"format": 1, "status": "finished"}'),
        ("result.json", '{"format": 99}'),
        ("config.yaml", "format: 1\n"),
        ("config.yaml", "format: 1\nseed: !!python/name:os.getcwd\n"),
        ("metrics.jsonl", "oops\n"),
        ("metrics.jsonl", "{}\n"),
        ("test_outputs.jsonl", "[1]\n"),
        ("config.yaml", "format: 1\nloop: &loop {again: *loop}\n"),
    ],
)
def test_a_damaged_run_costs_no_other(write_run, tmp_path, file, text):
    (write_run().path / file).write_text(text)
    write_run()
    assert [job.status for job in find_jobs(tmp_path)] == ["unreadable", "finished"]


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("result.json", '"steps": 20', '"steps": -1', "steps is not as seqexp writes it"),
        ("result.json", '"wer": 0.1', '"wer": "10%"', "test.wer is not"),
        ("result.json", '"data"', '"date"', "data is missing"),
        ("result.json", '"sequences": 12', '"sequences": 13', "12 whole line(s) for 13"),
        ("environment.json", '"aa"', "null", "data_fingerprint is not"),
        ("config.yaml", "seed: 0", "seed: [0]", "seed is not"),
        ("metrics.jsonl", '"wer": 0.2', '"wer": NaN', "line 4: wer is not"),
        ("test_outputs.jsonl", '"word_errors": 2,', "", "line 3: word_errors is not"),
    ],
)
def test_an_edit_by_hand_is_named(write_run, tmp_path, file, old, new, reason):
    path = write_run().path / file
    path.write_text(path.read_text().replace(old, new))
    (job,) = find_jobs(tmp_path)
    assert job.status == "unreadable" and reason in job.reason


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(SeqexpError, match="no run in"):
        find_jobs(tmp_path)
    with pytest.raises(SeqexpError, match="not a folder"):
        find_jobs(tmp_path / "absent")
