import pytest
import torch

from seqexp import SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.config.saved import read_saved, refuse_foreign_code
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.device import Machine
from seqexp.training.optim import SGD, AdamW, Group, Updater
from seqexp.training.run import run
from tests import harness


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"schedule": "constant", "warmup": 0.25}, [0.4, 1, 1, 1]),
        ({"schedule": "linear"}, [0.9, 0.7, 0.5, 0.1]),
        ({"schedule": "cosine"}, [0.9755, 0.7939, 0.5, 0.0245]),
        ({"schedule": "exponential", "decay_after": 2}, [1, 1, 0.5, 0.125]),
        ({"schedule": "wsd", "warmup": 0.2, "cooldown": 0.4}, [0.5, 1, 1, 0.25]),
        ({"schedule": "wsd", "cooldown": 0.4, "final_lr": 0.2}, [1, 1, 1, 0.4]),
        ({"schedule": "linear", "warmup": 0.2, "final_lr": 0.2}, [0.5, 0.9, 0.7, 0.3]),
    ],
)
def test_schedules_over_five_epochs(settings, rates):
    optim = SGD(lr=1.0, **settings)
    assert [optim.lr_at(done, 5) for done in (0.1, 0.3, 0.5, 0.9)] == pytest.approx(rates, abs=1e-4)


def test_clipping_scales_the_whole_gradient():
    model = torch.nn.ParameterList([torch.zeros(1), torch.zeros(1)])
    updater = Updater(model, SGD(lr=1.0, clip=1.0, momentum=0), Machine())
    for _ in range(2):
        updater.begin()
        (3 * model[0] + 4 * model[1]).backward()
        assert updater.step(lr=0.5).norm == 5
    assert [p.item() for p in model] == pytest.approx([-0.6, -0.8])


@pytest.mark.parametrize("kind", [AdamW, SGD])
def test_a_transposed_weight_follows_its_own_gradient(kind):
    """`torch.linalg.qr` gives such a matrix, and so does `.T`."""
    model = torch.nn.ParameterList([torch.zeros(3, 2).T])
    gradient = torch.tensor([[1.0, 1, 1], [-1, -1, -1]])
    updater = Updater(model, kind(lr=1.0), Machine())
    updater.begin()
    (model[0] * gradient).sum().backward()
    updater.step(lr=1.0)
    assert model[0].sign().equal(-gradient)


class Marking(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
        self.norm = torch.nn.LayerNorm((2, 2))
        self.places, self.decays = (torch.nn.Parameter(torch.ones(2, 2)) for _ in range(2))
        self.decays._no_weight_decay = True

    def no_weight_decay(self):
        return ["places"]


def after_a_step(optim, gradient):
    """Each parameter's value, from 1, at half the peak rate."""
    model = Marking()
    torch.nn.utils.vector_to_parameters(torch.ones(28), model.parameters())
    updater = Updater(model, optim, Machine())
    updater.gradient.fill_(gradient)
    updater.step(optim.lr / 2)
    return {name: round(p.mean().item(), 5) for name, p in model.named_parameters()}


@pytest.mark.parametrize("kind", [SGD, AdamW])
def test_only_weights_decay(kind):
    values = after_a_step(kind(lr=1.0, weight_decay=0.2, decay_weights_only=True), 0)
    assert {n: v for n, v in values.items() if v != 1} == {
        "first.weight": 0.9,
        "second.weight": 0.9,
    }
    assert set(
        after_a_step(kind(weight_decay=0.2, lr=1.0, decay_weights_only=False), 0).values()
    ) == {0.9}


def test_a_group_has_its_own_rate_and_decay_under_the_one_schedule():
    groups = {"first": Group(lr=0.2), "biases": Group(parts=["*.bias"], weight_decay=1.0)}
    values = after_a_step(SGD(groups=groups, clip=None, decay_weights_only=False), 1)
    assert [values[f"{n}.{k}"] for n in ("first", "second") for k in ("weight", "bias")] == [
        0.9,
        0.9,
        0.5,
        0,
    ]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("{backbon:{lr:0.1}}", "no part backbon. Did you mean backbone"),
        ("{backbone:{rate:0.1}}", "Unknown key optim.groups.backbone.rate"),
    ],
)
def test_a_misspelled_group_is_refused(groups, message, tmp_path):
    with pytest.raises(SeqexpError, match=message):
        run(harness.experiment("ptb", f"optim.groups={groups}"), tmp_path)


def test_the_average_is_what_is_evaluated_and_it_resumes_exactly(tmp_path, monkeypatch):
    def train(name, *overrides):
        settings = ["optim.ema=0.8", "optim.groups={backbone:{lr:0.05}}", *overrides]
        return run(harness.experiment("ptb", *settings), tmp_path / name)

    step, history = Updater.step, []

    def watched(self, rate):
        update = step(self, rate)
        history.append(self._optimiser.param_groups[0]["params"][0].detach().clone())
        return update

    with monkeypatch.context() as patch:
        patch.setattr(Updater, "step", watched)
        whole = train("whole")
    shares = 0.8 ** torch.arange(whole["best_step"]).flip(0)
    mean = torch.tensordot(shares / shares.sum(), torch.stack(history[: len(shares)]), 1)
    best = Checkpoints(tmp_path / "whole").load_best()["weights"]["encoder.embedding.weight"]
    torch.testing.assert_close(best, mean)

    train("resumed", "trainer.max_steps=8")
    resumed, plain = train("resumed"), train("plain", "optim.ema=null")
    assert whole["weights_sha256"] == resumed["weights_sha256"] == plain["weights_sha256"]
    assert whole["test"] == resumed["test"] != plain["test"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["optim.final_lr=5"], "must not exceed lr"),
        (["optim.schedule=wsd", "optim.cooldown=0"], "cooldown must be above 0"),
        (["optim.schedule=wsd", "optim.cooldown=0.99"], "room for warmup"),
        (["optim=torch", "optim._target_=torch.optim.LBFGS"], "needs the loss many times"),
        (["optim=torch", "optim._target_=torch.optim.Rprop", "optim.weight_decay=1"], "no weight"),
        (["optim=torch", "+optim.beta=0.9"], "Unknown key optim.beta.*optim.betas"),
        (["optim._target_=torch.optim.RMSprop"], "Unknown key optim.betas"),
        (["optim._target_=torch.nn.Linear"], "must be a subclass"),
    ],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(overrides, cause):
    with pytest.raises(SeqexpError, match=cause):
        assemble(compose(overrides))


def test_a_class_of_pytorchs_takes_its_own_keys_and_steps_as_it_does_alone():
    keys = "optim._target_=torch.optim.RMSprop", "+optim.alpha=0.5", "optim.weight_decay=0.1"
    optim = assemble(compose(["optim=torch", *keys, "optim.clip=null"])).optim
    ours, theirs = (torch.nn.ParameterList([torch.ones(2, 2)]) for _ in range(2))
    updater = Updater(ours, optim, Machine())
    alone = torch.optim.RMSprop(theirs, lr=0.25, alpha=0.5, weight_decay=0.1)
    for gradient in torch.randn(3, 2, 2):
        ours[0].grad.copy_(gradient)
        updater.step(0.25)
        theirs[0].grad = gradient
        alone.step()
    assert ours[0].equal(theirs[0]) and not ours[0].eq(1).any()


NAMES = [
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "Adamax",
    "ASGD",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SGD",
]


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("name", ["muon", *NAMES])
def test_every_optimiser_resumes_exactly_and_needs_no_trust(name, tmp_path):
    optim = (
        ["optim=muon"] if name == "muon" else ["optim=torch", f"optim._target_=torch.optim.{name}"]
    )
    case = "hawkes", *optim, "optim.schedule=wsd"
    whole = run(harness.experiment(*case, "trainer.max_steps=5"), tmp_path / "whole")
    early = run(harness.experiment(*case, "trainer.max_steps=2"), tmp_path)
    resumed = run(harness.experiment(*case, "trainer.max_steps=5"), tmp_path)
    assert early["weights_sha256"] != resumed["weights_sha256"] == whole["weights_sha256"]
    refuse_foreign_code(tmp_path, read_saved(tmp_path))


class Counting(torch.optim.Optimizer):
    """It keeps state in its groups, and under a key that is no parameter."""

    def __init__(self, params, lr, shrink=lambda steps: 1 / steps):
        super().__init__(params, {"lr": lr, "steps": 0, "shrink": shrink})
        self.state["total"] = 1

    @torch.no_grad()
    def step(self):
        self.state["total"] += 1
        for group in self.param_groups:
            group["steps"] += 1
            for weight in group["params"]:
                weight -= weight.grad * group["shrink"](group["steps"]) / self.state["total"]


@pytest.mark.usefixtures("without_pictures")
def test_state_beside_that_of_the_parameters_resumes_too(tmp_path):
    case = "hawkes", "optim=torch", f"optim._target_={__name__}.Counting"
    whole = run(harness.experiment(*case, "trainer.max_steps=5"), tmp_path / "whole")
    for steps in (2, 3, 5):
        resumed = run(harness.experiment(*case, f"trainer.max_steps={steps}"), tmp_path)
    assert resumed["weights_sha256"] == whole["weights_sha256"]


@pytest.mark.parametrize("precision", ["float32", "fp16"])
def test_adamw_equals_pytorchs_bit_for_bit_also_where_a_step_is_skipped(precision):
    class PyTorchs(AdamW):
        def build(self, parameters):
            return torch.optim.AdamW(parameters, self.lr, self.betas, self.eps, fused=True)

    def trained(kind):
        torch.manual_seed(0)
        model = Marking()
        updater = Updater(model, kind(lr=0.1), Machine(precision=precision))
        for step in range(5):
            updater.begin()
            updater.gradient.normal_()[0] = torch.inf if (step, precision) == (2, "fp16") else 1
            updater.step(0.1 / (1 + step))
        return model.state_dict(), updater.state_dict()["optimiser"]

    torch.testing.assert_close(trained(AdamW), trained(PyTorchs), atol=0, rtol=0)
