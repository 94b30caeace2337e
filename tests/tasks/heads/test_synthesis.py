import json

import numpy as np
import pytest

from seqexp import SeqexpError, load
from seqexp.training.run import run
from tests import harness
from tests.samples.handwriting import write_hdf5


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on lines that go two points in each character's own direction."""
    folder, random = tmp_path_factory.mktemp("synthesis"), np.random.default_rng(0)
    ways = {"a": (1, 0), "b": (0, 1), "$": (-1, 0)}
    moves = {character: [[*way, 0], [*way, 1]] for character, way in ways.items()}
    texts = ["".join(random.choice(list(moves), 1 + n % 4)) for n in range(400)]
    lines = [([[0, 0, 0], *(p for c in text for p in moves[c])], text) for text in texts]
    write_hdf5(folder / "lines.h5", lines)
    settings = ["model.hidden_size=24", "model.num_layers=1", "model.dropout=0", "optim.lr=0.02"]
    settings += ["batching=stateful", "batching.window=3", "batching.batch_size=16"]
    settings += ["task.components=3", "task.scale_floor=0.3", "trainer.epochs=10"]
    experiment = harness.experiment("handwriting", f"dataset.root={folder}", *settings)
    return folder / "run", run(experiment, folder / "run")


def samples(cli, *arguments):
    outcome = cli("predict", *arguments)
    assert outcome.code == 0, outcome.err
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_it_learns_across_windows_to_write_the_text_and_stop(trained, cli):
    folder, result = trained
    assert result["test"]["loss"] < result["baseline"]["loss"] - 1.5
    prompts = ["--text", "abba", "--text", "ba"]
    first, second = samples(cli, folder, *prompts, "--bias", 5, "--temperature", 0.01)
    ends = [[np.round(stroke[-1]).tolist() for stroke in s["strokes"]] for s in (first, second)]
    assert ends == [[[2, 0], [2, 2], [2, 4], [4, 4]], [[0, 2], [2, 2]]]
    assert sorted(p.name for p in (folder / "pictures").iterdir()) == ["samples.png", "window.png"]


def test_each_sample_has_its_own_picture_and_text_is_not_mathematics(trained, cli, tmp_path):
    (tmp_path / "prompts.txt").write_text("$$\n\n$a$\n")
    lines = samples(cli, trained[0], "prompts.txt", "--count", 2)
    assert [line["prompt"] for line in lines] == ["$$", "$$", "$a$", "$a$"]
    assert {tmp_path / line["picture"] for line in lines} == set((tmp_path / "samples").iterdir())
    assert len({line["picture"] for line in lines}) == len({str(x["strokes"]) for x in lines}) == 4
    assert samples(cli, trained[0], "--text", "$a$")[0]["picture"] == lines[2]["picture"]


def test_a_program_can_score_strokes_against_texts(trained, cli):
    (drawn,) = samples(cli, trained[0], "--text", "ab", "--bias", 5)
    matching, other = load(trained[0]).predict([{**drawn, "text": text} for text in ("ab", "ba")])
    assert matching["log_probability"] == pytest.approx(drawn["log_probability"], abs=0.01)
    assert other["log_probability"] < matching["log_probability"] - 2


def test_a_text_that_it_cannot_write_is_refused(trained, cli):
    assert "has no 'Z'. It has '$ab'" in cli("predict", trained[0], "--text", "aZ").err
    assert "--text" in cli("predict", trained[0]).err


def test_data_without_text_is_refused(tmp_path):
    write_hdf5(tmp_path / "lines.h5", [(np.zeros((3, 3)), "")] * 5)
    settings = [f"dataset.root={tmp_path}", "dataset.untranscribed=keep"]
    with pytest.raises(SeqexpError, match="Use task=pen"):
        run(harness.experiment("handwriting", *settings), tmp_path / "run")
