import numpy as np
import pytest
import torch

from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.fine_tuning import freeze
from seqexp.training.run import run
from tests import harness


def recipe(name, *overrides):
    return assemble(compose([f"experiment={name}", "trainer.device=cpu", *overrides]))


@pytest.mark.parametrize("name", harness.options("experiment"))
def test_every_experiment_assembles(name):
    """A width is given, since finding one for model.parameters reads the data."""
    assert recipe(name, "dataset.root=somewhere", "model.hidden_size=64").reader.root.endswith(
        "somewhere"
    )


@pytest.mark.parametrize("name", ["zaremba_small", "zaremba_medium"])
def test_a_treebank_recipe_takes_a_model_without_the_lstms_biases(name):
    experiment = recipe(name, *harness.sample("ptb")[1:], "model=qrnn", "model.hidden_size=8")
    task = experiment.build_task(prepare(experiment.reader).codec)
    freeze(task, experiment.freeze)
    assert all(weight.requires_grad and weight.any() for weight in task.parameters())


@pytest.mark.parametrize(("name", "window"), [("zaremba_small", 20), ("zaremba_medium", 35)])
def test_a_treebank_recipe_takes_the_steps_of_tensorflows_tutorial(name, window, tmp_path):
    """The loss is summed over time and averaged over rows, the rate is 1 and the norm 5."""
    words = np.random.default_rng(0).zipf(2, (20, window - 1)) % 9
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.txt").write_text("".join(f"{' '.join(map(str, w))}\n" for w in words))
    small = (
        "model.hidden_size=8",
        "model.dropout=0",
        "trainer.epochs=9",
        "dataset.allow_repeats=true",
    )
    experiment = recipe(name, f"dataset.root={tmp_path}", *small)
    data = prepare(experiment.reader)
    model = experiment.build_task(data.codec)
    limit, max_epoch, decay = (0.1, 4, 0.5) if window == 20 else (0.05, 6, 0.8)
    first = torch.cat([weight.flatten() for weight in model.parameters()])
    assert 0.95 * limit < first.abs().max() <= limit
    for layer in model.backbone.layers:
        assert not layer.bias_ih_l0.any() and not layer.bias_hh_l0.any()
        layer.bias_hh_l0.requires_grad_(False)

    tokens = data.splits["train"].tokens
    inputs, targets = (torch.tensor(tokens[name]).long() for name in ("inputs", "targets"))
    for epoch in range(9):
        x = model.encoder.embedding(inputs.view(20, -1))
        logits = model.head.output(model.backbone(x, None)[0])
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets, reduction="sum")
        model.zero_grad()
        (loss / 20).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        torch.optim.SGD(model.parameters(), decay ** max(epoch - max_epoch, 0)).step()

    run(experiment, tmp_path / "run")
    trained = Checkpoints(tmp_path / "run").load_last()["weights"]
    torch.testing.assert_close(trained, model.state_dict(), atol=2e-3, rtol=0)


def test_the_arms_of_the_length_ablation():
    def arm(training, model):
        return recipe("ablate_length", "dataset.root=x", "model.hidden_size=8", training, model)

    fresh = arm("length_training=fresh", "model=transformer")
    passing = arm("length_training=state_passing", "model=lstm")
    truncated = arm("length_training=truncated", "model=lstm")
    assert fresh.backbone.keywords["context"] is None
    assert [e.trainer.state_passing for e in (fresh, passing, truncated)] == [None, 0.9, None]
    assert fresh.reader.context == passing.reader.context == truncated.strategy.window == 64
    assert {e.reader.test_context for e in (fresh, passing, truncated)} == {32 * 64}


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(("arm", "least", "most"), [("packed", 0.99, 1.0), ("stateful", 0.0, 0.5)])
def test_only_the_exact_gradient_learns_recall_across_windows(arm, least, most, tmp_path):
    """The experiment with shorter delays. Chance is an eighth."""
    small = (
        "dataset.train_lengths=[17,24]",
        "dataset.test_lengths=24",
        "dataset.train_sequences=4000",
        "dataset.valid_sequences=100",
        "dataset.test_sequences=200",
        "batching.tokens_per_step=400",
        "optim.lr=0.02",
        "trainer.recompute_window=16",
    )
    result = run(recipe("study_recall", f"batching={arm}", *small), tmp_path)
    assert least <= result["test"]["accuracy"] <= most
