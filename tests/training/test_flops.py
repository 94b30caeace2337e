"""Each count is held to one that is worked out by hand, in multiply-adds for a token."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus
from seqexp.models import linear
from seqexp.models.bilstm import BiLSTM
from seqexp.models.cnn import CNN
from seqexp.models.conformer import CausalConformer, Conformer
from seqexp.models.deltanet import DeltaNet
from seqexp.models.gru import GRU
from seqexp.models.hybrid import Hybrid
from seqexp.models.kernels.linear_attention import Inputs, definition
from seqexp.models.lstm import LSTM
from seqexp.models.mamba2 import Mamba2
from seqexp.models.mingru import MinGRU
from seqexp.models.qrnn import QRNN
from seqexp.models.rocket import Rocket
from seqexp.models.tcn import TCN
from seqexp.models.transformer import BiTransformer, Transformer
from seqexp.training.device import Machine
from seqexp.training.evaluation import presented
from seqexp.training.flops import count_flops, flops_per_token
from seqexp.training.memory import peak_tensor_bytes
from seqexp.training.run import run
from tests import harness

T, D, H = 100, 6, 16
EMBED, FEED_FORWARD = D * H, 8 * H * H
CPU = Machine(torch.device("cpu"))


def attention(sees):
    """The projections, and a score and a weighted value for each token that a token sees."""
    pairs = sum(sees(query - key) for query in range(T) for key in range(T))
    return 4 * H * H + 2 * H * pairs / T


CAUSAL, WITHIN_8 = attention(lambda gap: gap >= 0), attention(lambda gap: 0 <= gap < 8)
CONFORMER = 2 * 4 * H * H + 2 * H * H + 15 * H + H * H
DELTANET = H * (4 * H + 2 * 4) + 4 * 3 * H + 4 * 3 * (H // 4) ** 2 + H * H
BY_HAND = [
    (LSTM, {}, 4 * H * (D + H)),
    (GRU, {}, 3 * H * (D + H)),
    (BiLSTM, {}, 2 * 4 * H * (D + H)),
    (QRNN, {}, 2 * D * 3 * H),
    (CNN, {}, 3 * D * H),
    (TCN, {}, EMBED + 4 * (4 * H * H + H * H)),
    (MinGRU, {}, EMBED + 4 * H + H * 4 * H + 2 * H * H + FEED_FORWARD),
    (Mamba2, {}, EMBED + H * (4 * H + 128 + 4) + 4 * (2 * H + 128) + 2 * 64 * 2 * H + 2 * H * H),
    (DeltaNet, {}, EMBED + DELTANET + FEED_FORWARD),
    (Transformer, {"context": None}, EMBED + CAUSAL + FEED_FORWARD),
    (Transformer, {"context": 8}, EMBED + WITHIN_8 + FEED_FORWARD),
    (BiTransformer, {}, EMBED + attention(lambda gap: True) + FEED_FORWARD),
    (BiTransformer, {"context": 8}, EMBED + attention(lambda gap: abs(gap) < 8) + FEED_FORWARD),
    (Conformer, {}, EMBED + attention(lambda gap: True) + CONFORMER),
    (CausalConformer, {"context": 8}, EMBED + WITHIN_8 + CONFORMER),
    (Hybrid, {"num_layers": 2}, EMBED + DELTANET + CAUSAL + 2 * FEED_FORWARD),
    # Each of 16 banks picks its channels, also for 8 earlier tokens, and has one kernel of 9 taps.
    (Rocket, {}, 16 * (D * D * (T + 8) / T + 9 * D)),
]
WINDOWED = [case for case in BY_HAND if case[0].carries_state and case[0] is not Rocket]


def per_token(function, size=H):
    x = torch.randn(1, T, size, requires_grad=True)
    return count_flops(lambda: function(x)) / 2 / T


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "plain"])
@pytest.mark.parametrize(("kind", "settings", "expected"), BY_HAND)
def test_built_in_backbones(kind, settings, expected, dtype):
    model = kind(D, H, **{"num_layers": 1} | settings).to(dtype).eval()
    found = per_token(lambda x: model(x.to(dtype), torch.tensor([T]))[0], D)
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_products_that_go_to_onednn(monkeypatch):
    monkeypatch.setattr(linear, "_is_faster", lambda: True)
    layer, x = linear.Linear(128, 256), torch.randn(300, 128)
    assert count_flops(lambda: layer(x)) == 2 * 300 * 128 * 256


def attended(x, **mask):
    heads = x.unflatten(-1, (2, -1)).transpose(1, 2)
    return scaled_dot_product_attention(heads, heads, heads, **mask)


def delta_rule(x):
    """Written with broadcasting, and with no matrix product."""
    heads, gates = x.unflatten(-1, (2, -1)), -x[..., :2].abs()
    state = torch.zeros(1, 2, H // 2, H // 2)
    return definition(Inputs(heads, heads, heads, gates, gates), state, delta=True)[0]


BAND = torch.ones(T, T, dtype=torch.bool).tril().triu(-7)
USERS = {
    "lstm": (
        lambda x: nn.LSTM(H, 5, 2, batch_first=True, bidirectional=True)(x)[0],
        2 * 4 * 5 * (H + 5) + 2 * 4 * 5 * (10 + 5),
    ),
    "rnn": (lambda x: nn.RNN(H, 5, batch_first=True)(x)[0], 5 * (H + 5)),
    "cell": (lambda x: nn.GRUCell(H, 5)(x[0]), 3 * 5 * (H + 5)),
    "convolution": (lambda x: nn.Conv1d(H, 4, 3, padding=1, groups=2)(x.mT), 3 * H // 2 * 4),
    "transposed": (lambda x: nn.ConvTranspose1d(H, 4, 3, stride=2)(x.mT), 3 * H * 4),
    "einsum": (lambda x: torch.einsum("btd,bsd->bts", x, x), T * H),
    "encoder layer": (
        lambda x: nn.TransformerEncoderLayer(H, 2, 4 * H, batch_first=True).eval()(x),
        attention(lambda gap: True) + FEED_FORWARD,
    ),
    "causal": (lambda x: attended(x, is_causal=True), CAUSAL - 4 * H * H),
    "masked": (lambda x: attended(x, attn_mask=BAND), WITHIN_8 - 4 * H * H),
    "broadcast": (delta_rule, 2 * 3 * (H // 2) ** 2),
    "elementwise": (lambda x: (x * x.sigmoid()).softmax(-1).cumsum(1), 0),
}


@pytest.mark.parametrize(("function", "expected"), USERS.values(), ids=USERS)
def test_users_layers(function, expected):
    assert per_token(function) == pytest.approx(expected, rel=1e-12)


class Outside(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.empty_like(x)
        np.matmul(x.detach().numpy(), np.eye(x.shape[-1], dtype=np.float32), out=y.numpy())
        return y


torch.library.define("test_flops::mix", "(Tensor x) -> Tensor")
torch.library.impl("test_flops::mix", "default", torch.clone)
UNSEEN = {
    "function": lambda x: Outside.apply(x) + 1,
    "operator": torch.ops.test_flops.mix,
    "numpy": lambda x: torch.from_numpy(x.detach().numpy() @ np.eye(H)),
    "fft": torch.fft.rfft,
    "distances": lambda x: torch.cdist(x, x, p=1),
}


@pytest.mark.parametrize("function", UNSEEN.values(), ids=UNSEEN)
def test_work_that_cannot_be_seen_is_not_counted_as_nothing(function):
    with pytest.raises(NotImplementedError):
        per_token(function)


def model_and_corpus(*case):
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    return task, presented(data, task.objective).splits["train"]


def test_a_language_model_counts_its_softmax_and_not_its_embedding():
    task, corpus = model_and_corpus("ptb", "model=lstm")
    words, size = task.head.output.weight.shape
    products = 4 * 8 * (size + 8) + 4 * 8 * (8 + 8) + (size != 8) * 8 * size + size * words
    median = np.sort(np.repeat(corpus.lengths, corpus.lengths))[(corpus.size - 1) // 2]
    expected = {"flops_per_token": 2 * products, "flops_length": median}
    assert flops_per_token(task, corpus, CPU) == expected


def test_a_frozen_kernel_leaves_no_figure_and_stays_frozen():
    task, corpus = model_and_corpus("ptb", "model=lstm")
    task.backbone.dropout.register_forward_hook(lambda _, __, y: Outside.apply(y))
    assert flops_per_token(task.requires_grad_(False), corpus, CPU) == {}
    assert not any(weight.requires_grad for weight in task.parameters())


@harness.each_case()
def test_every_task_has_a_figure(case):
    task, corpus = model_and_corpus(*case)
    whole = flops_per_token(task, corpus, CPU)
    assert whole["flops_per_token"] > 0
    if task.carries_state:
        assert flops_per_token(task, corpus, CPU, 12) == pytest.approx(whole, rel=0.01)


@pytest.mark.parametrize(("kind", "settings", "expected"), WINDOWED)
def test_windows_count_as_the_whole_sequence_does(kind, settings, expected):
    model = kind(D, H, **{"num_layers": 1} | settings).eval()

    def in_windows(x):
        state = None
        for window in x.split(30, dim=1):
            y, _, state = model(window, torch.tensor([window.shape[1]]), state)
        return y

    assert per_token(in_windows, D) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("model", ["lstm", "transformer", "mamba2"])
def test_the_count_takes_the_memory_of_one_window(model):
    task, corpus = model_and_corpus("ptb", f"model={model}")
    corpus = Corpus(np.array([0, 2048]), {k: np.resize(v, 2048) for k, v in corpus.tokens.items()})
    limited, found = Machine(CPU.device, memory=10**6), []

    def peak(*limits):
        return peak_tensor_bytes(
            lambda: found.append(flops_per_token(task, corpus, *limits)), CPU.device
        )

    assert peak(limited, None, {"window": 64}) < peak(CPU) / 3
    assert found[0] == pytest.approx(found[1]) and found[0]["flops_length"] == 2048
    assert flops_per_token(task, corpus, limited) == {}


def test_a_count_that_fails_leaves_the_run_finished(tmp_path, monkeypatch):
    monkeypatch.setattr("seqexp.training.flops.collate", lambda *_: torch.empty(2**60))
    result = run(harness.experiment("ptb", "model=lstm"), tmp_path)
    assert result["status"] == "finished" and "flops_per_token" not in result
