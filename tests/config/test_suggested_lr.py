"""A model's file may suggest a learning rate."""

import pytest

from seqexp.config.assembly import assemble
from seqexp.config.compose import compose


@pytest.mark.parametrize(
    ("overrides", "rate"),
    [
        (["model=tuned"], 0.25),
        (["model=untuned"], 0.5),
        (["model=tuned", "optim.lr=0.125"], 0.125),
        (["model=tuned", "experiment=own"], 0.75),
        (["model=tuned", "optim=sgd"], 1.0),
    ],
)
def test_a_models_rate_replaces_only_the_datasets(overrides, rate, tmp_path):
    files = {
        "model/untuned": "_target_: seqexp.models.gru.GRU",
        "model/tuned": "_target_: seqexp.models.gru.GRU\nsuggests: {lr: 0.25}",
        "experiment/own": "# @package _global_\noptim: {lr: 0.75}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text(text)
    assert assemble(compose([*overrides, "dataset.suggests.lr=0.5"], tmp_path)).optim.lr == rate
