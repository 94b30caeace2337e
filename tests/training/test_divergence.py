import json

import pytest

from seqexp.errors import Diverged
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.training.divergence import Divergence
from seqexp.training.run import run
from tests import harness


def stops_at(losses, patience=100):
    """The step at which a run of 10 tokens a step is stopped, if it is."""
    watch = Divergence()
    for step, loss in enumerate(losses, 1):
        try:
            watch.add(step, 5 * loss, 5, 10, patience)
        except Diverged:
            return step
    return None


@pytest.mark.parametrize(
    "losses",
    [
        [5, 1, *[900] * 19, 2, *[900] * 19, 1],
        [-4, *[-30] * 50, *[3] * 50],
        [0.001, *[1.5] * 100],
        [-0.001, *[1.5] * 100],
        [1e6, *[2e6] * 100],
    ],
    ids=["spikes", "negative", "fine-tuned", "near zero", "large unit"],
)
def test_a_sound_run_goes_on(losses):
    assert stops_at(losses) is None


def test_a_lasting_explosion_is_stopped_after_enough_steps_and_tokens():
    assert stops_at([5, *[16] * 99]) == stops_at([-4, *[5] * 99]) == 21
    assert stops_at([5, *[16] * 99], patience=500) == 51


@pytest.mark.usefixtures("without_pictures")
def test_the_result_says_so_and_the_step_does_not_depend_on_logging(tmp_path):
    case = "ptb", "optim.lr=30", "trainer.epochs=8", "optim.schedule=constant"
    errors = []
    for every in (1, 50):
        with pytest.raises(Diverged, match="The run diverged"):
            run(harness.experiment(*case, f"trainer.log_every={every}"), tmp_path / str(every))
        result = json.loads((tmp_path / str(every) / "result.json").read_text())
        assert (result["status"], result["diverged"]) == ("failed", True)
        errors.append(result["error"])
    assert errors[0] == errors[1]
    resumed = run(harness.experiment(*case, "trainer.stop_diverged=false"), tmp_path / "1")
    assert resumed["status"] == "finished" and "diverged" not in resumed


class EasyStart(NextSymbolHead):
    def loss(self, y, batch):
        return super().loss(y, batch) + 30 * batch.real(batch.tensor(batch.positions >= 3))


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(
    ("lines", "batching"),
    [
        (["a"] * 4 + ["abcdefgh"] * 96, ["batching=padded", "batching.order=sortagrad"]),
        (["ab" * 40] * 4, ["batching=stateful", "batching.join=false", "batching.window=3"]),
    ],
    ids=["sortagrad", "windows"],
)
def test_an_easy_first_step_does_not_condemn_a_run(lines, batching, tmp_path):
    (tmp_path / "data").mkdir()
    for split, content in {"train": lines, "valid": ["ba"], "test": ["bb"]}.items():
        (tmp_path / "data" / f"{split}.txt").write_text("\n".join(content) + "\n")
    case = "text", f"dataset.root={tmp_path / 'data'}", f"task._target_={__name__}.EasyStart"
    experiment = harness.experiment(*case, *batching, "trainer.check=false")
    assert run(experiment, tmp_path / "run")["status"] == "finished"
