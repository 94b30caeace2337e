"""What real runs record for a report."""

import importlib.util
import sys

import pytest

from seqexp.reporting.loading import find_jobs
from seqexp.runs import environment
from seqexp.tasks.task import SequenceTask
from seqexp.training.run import run
from tests import harness


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(
    ("dataset", "overrides", "stale"),
    [
        ("tidigits", ["batching=stateful"], True),
        ("table", ["batching=chunked"], True),
        ("tidigits", ["batching=stateful", "batching.window=500"], False),
        ("tidigits", ["batching=padded"], False),
        ("tagged", ["batching=stateful"], False),
    ],
)
def test_gradients_are_stale_where_windows_cut_a_whole_sequence_loss(
    tmp_path, dataset, overrides, stale
):
    run(harness.experiment(dataset, *overrides, "trainer.max_steps=1"), tmp_path)
    (job,) = find_jobs(tmp_path)
    assert job.result.stale_gradients is stale
    assert job.environment.seqexp_sha256 and not job.environment.own_code_sha256


def test_a_users_class_has_a_hash_of_its_own_file(tmp_path, monkeypatch):
    hashes = []
    for number, source in enumerate(["size = 1", "size = 1", "size = 2"]):
        file = tmp_path / f"copy{number}.py"
        file.write_text(f"class Net: {source}")
        spec = importlib.util.spec_from_file_location("mine", file)
        monkeypatch.setitem(sys.modules, "mine", importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules["mine"])
        hashes.append(environment._own_hashes((SequenceTask, sys.modules["mine"].Net, None)))
    assert list(hashes[0]) == ["mine.Net"] and hashes[0] == hashes[1] != hashes[2]
