"""`model.parameters` picks the width."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

from seqexp import Backbone, SeqexpError, fit
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.config.sizing import nearest_width
from seqexp.data.cache import prepare
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")


class Own(Backbone):
    """It reads a tensor's value as it is built, and has a layer that refuses some widths."""

    def __init__(self, input_size: int, hidden_size: int, **_):
        super().__init__()
        self.scale = torch.rand(1).item()
        self.unused = nn.MultiheadAttention(hidden_size, 3)
        self.layer, self.output_size = nn.Linear(input_size, hidden_size), hidden_size

    def forward(self, x, lengths, state=None):
        return self.scale * self.layer(x), lengths, None


def arguments(dataset, *overrides):
    tiny = harness.arguments(dataset, "trainer.max_steps=2", *overrides)
    return [word for word in tiny if word != "model.hidden_size=8"]


def stored(folder):
    result = json.loads(Path(folder, "result.json").read_text())
    return yaml.safe_load(Path(folder, "config.yaml").read_text()), result


def size(experiment):
    task = experiment.build_task(prepare(experiment.reader).codec)
    return sum(parameter.numel() for parameter in task.parameters())


@pytest.mark.parametrize("step", [1, 6, 64])
def test_the_search_agrees_with_trying_every_width(step):
    def build(width):
        if width % step:
            raise SeqexpError("No.")
        return nn.Linear(width, width)

    for wanted in [1, 4, 5, 43, 99, 1000, 4160, 10_336, 10_337, 123_456]:
        best = min(range(step, 999, step), key=lambda width: abs(width * (width + 1) - wanted))
        assert nearest_width(build, wanted) == best


def test_the_search_allocates_nothing_and_draws_nothing():
    before = torch.get_rng_state()
    assert nearest_width(lambda width: nn.Linear(width, 10**8, bias=False), 10**12) == 10**4
    nearest_width(lambda width: Own(4, width), 1000)
    assert torch.equal(before, torch.get_rng_state())


def test_a_miss_is_warned_of(caplog):
    nearest_width(lambda width: nn.Linear(width, 100), 1050)
    assert [record.levelname for record in caplog.records] == ["INFO"]
    assert nearest_width(lambda width: nn.Linear(width, 100), 100) == 1
    assert "gives 200 parameters, which is 100% off" in caplog.text
    nearest_width(lambda width: nn.Linear(3, 3), 100)
    assert "88% off" in caplog.text


@pytest.mark.parametrize(
    ("model", "step"),
    [("model=lstm", 1), ("model=transformer", 8), (f"model._target_={__name__}.Own", 3)],
)
def test_no_neighbouring_width_is_nearer_and_the_embedding_follows(model, step):
    chosen = assemble(compose(arguments("ptb", model, "model.parameters=2e4")))
    width = chosen.config["model"]["hidden_size"]
    assert chosen.config["task"]["embedding_size"] == width
    for other in (width - step, width + step):
        neighbour = harness.experiment("ptb", model, f"model.hidden_size={other}")
        assert abs(size(chosen) - 20_000) < abs(size(neighbour) - 20_000)


def test_a_run_is_that_of_its_width_and_keeps_it(cli, monkeypatch):
    sized = arguments("ptb", "model.parameters=5000")
    code, _, err = cli(*sized, "hydra.run.dir=sized")
    config, result = stored("sized")
    width = config["model"]["hidden_size"]
    assert code == 0
    assert f"model.hidden_size={width} gives {result['parameters']:,} parameters" in err
    cli(*arguments("ptb"), f"model.hidden_size={width}", "hydra.run.dir=plain")
    assert stored("plain")[1]["weights_sha256"] == result["weights_sha256"]

    monkeypatch.delattr("seqexp.config.assembly.nearest_width")
    assert "is finished already" in cli(*sized, "hydra.run.dir=sized").err
    assert cli("resume=sized", "trainer.max_steps=3").code == 0
    assert cli("evaluate", "sized").code == 0
    assert "keeps its model.parameters" in cli("evaluate", "sized", "model.parameters=9").err
    other = cli(*arguments("ptb", "model.parameters=9000"), "hydra.run.dir=sized")
    assert "model.parameters was 5000 and is now 9000" in other.err
    fit(*sized, "init_from=sized", run_dir="tuned")
    assert stored("tuned")[0]["model"]["hidden_size"] == width


def test_a_sweep_over_models_does_not_vary_the_width(cli):
    sweep = ["-m", *arguments("ptb", "model=lstm,gru", "model.parameters=9000")]
    code, out, _ = cli(*sweep, "hydra.sweep.dir=s")
    assert code == 0
    assert len({stored(job)[0]["model"]["hidden_size"] for job in Path("s").glob("ptb-*")}) == 2
    assert "hidden_size" not in out
    assert "embedding_size" not in out
    assert cli(*sweep, "hydra.sweep.dir=s").err.count("done already") == 2


def test_a_width_on_the_command_line_wins_over_a_count_in_a_file(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/own.yaml").write_text("# @package _global_\nmodel: {parameters: 99}")
    model = compose(["experiment=own", "model.hidden_size=24"], tmp_path)["model"]
    assert (model["hidden_size"], model["parameters"]) == (24, None)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.parameters=0"], "model.parameters=0 is not valid"),
        (["model.parameters=1M"], "model.parameters=1M is not valid"),
        (["model.parameters=99", "model.hidden_size=9"], "Give only one of them"),
        (["model.parameters=99", "model=transformer", "model.heads=999"], "twice model.heads=999"),
    ],
)
def test_what_cannot_be_met_is_refused(overrides, message):
    with pytest.raises(SeqexpError, match=message):
        assemble(compose(arguments("ptb", *overrides)))


def test_a_model_without_a_width_is_refused():
    with pytest.raises(SeqexpError, match="model=lstm has no such key"):
        compose(["model.parameters=99", "~model.hidden_size"])
