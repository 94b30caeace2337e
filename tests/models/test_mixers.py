"""minGRU, Mamba-2, gated DeltaNet and hybrids, against references and against themselves."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch.nn.utils import prune
from torch.nn.utils.rnn import pad_sequence

from benchmarks.operations import count_layer
from seqexp.errors import SeqexpError
from seqexp.models.backbone import map_state
from seqexp.models.deltanet import DeltaNet, DeltaNetMixer
from seqexp.models.hybrid import Hybrid
from seqexp.models.mamba2 import Mamba2, Mamba2Mixer
from seqexp.models.mingru import MinGRU, MinGRUMixer
from seqexp.models.packing import Packing
from seqexp.models.sequences import PaddedSequences, ShortConvolution
from seqexp.models.transformer import Transformer
from tests.models.kernel_tools import CUDA, Operations
from tests.models.test_packed_backbones import carried_state, each, floats, gradients

MODELS = {
    "mingru": MinGRU,
    "mamba2": partial(Mamba2, state_size=5),
    "deltanet": partial(DeltaNet, negative_eigenvalues=True),
    "plain deltanet without a convolution": partial(DeltaNet, gated=False, kernel_size=1),
    "hybrid": partial(Hybrid, mixers=["mamba2", "attention", "mingru"], heads=2, context=None),
}
PATHS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["loop", "chunks"])


def assert_near(actual, expected, share=1e-4):
    for found, true in zip(floats(actual), floats(expected), strict=True):
        limit = share * true.abs().max().item() if true.numel() else 0
        torch.testing.assert_close(found.double(), true.double(), rtol=0, atol=limit + 1e-9)


def shaken(layer):
    """Weights that start at one would hide a mix-up."""
    torch.manual_seed(0)
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer


def assert_same_layer(ours, theirs, weights, dtype):
    """`weights` gives our weights by name, as functions of theirs."""
    x = torch.randn(2, 75, 16, requires_grad=True)
    inputs = [x, *theirs.parameters()]
    weights = {name: weight.to(dtype) for name, weight in weights.items()}
    arguments = x.to(dtype), PaddedSequences(torch.tensor([75, 75])), None
    actual = torch.func.functional_call(ours, weights, arguments, strict=True)[0]
    expected = theirs(x)
    assert_near(actual, expected)
    assert_near(gradients(actual, inputs), gradients(expected, inputs))


@PATHS
def test_mamba2_is_transformers(dtype):
    module = pytest.importorskip("transformers.models.mamba2.modeling_mamba2")
    config = module.Mamba2Config(
        hidden_size=16, num_heads=4, head_dim=8, state_size=6, n_groups=1, chunk_size=16
    )
    theirs = shaken(module.Mamba2Mixer(config, 0))
    weights = {
        "project.weight": theirs.in_proj.weight,
        "convolution.weight": theirs.conv1d.weight[:, None],
        "convolution.bias": theirs.conv1d.bias,
        "decay.log_rate": theirs.A_log,
        "decay.step_bias": theirs.dt_bias,
        "skip": theirs.D,
        "norm.weight": theirs.norm.weight,
        "merge.weight": theirs.out_proj.weight,
    }
    assert_same_layer(Mamba2Mixer(16, 4, 6, 2, 4), theirs, weights, dtype)


@PATHS
def test_deltanet_is_transformers(dtype):
    module = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    config = module.Qwen3NextConfig(
        hidden_size=16, linear_num_key_heads=2, linear_num_value_heads=2,
        linear_key_head_dim=8, linear_value_head_dim=8,
    )  # fmt: skip
    theirs = shaken(module.Qwen3NextGatedDeltaNet(config, 0))
    # It starts out forgetting nearly all at each token, which would leave the state untested.
    theirs.A_log.data = torch.tensor([0.01, 0.5]).log()
    # Its rows go head by head, and ours part by part.
    parts = theirs.in_proj_qkvz.weight.view(2, 4, 8, 16), theirs.in_proj_ba.weight.view(2, 2, 1, 16)
    weights = {
        "project.weight": torch.cat([part.transpose(0, 1).reshape(-1, 16) for part in parts]),
        "convolution.weight": theirs.conv1d.weight[:, None],
        "decay.log_rate": theirs.A_log,
        "decay.step_bias": theirs.dt_bias,
        "norm.weight": theirs.norm.weight,
        "merge.weight": theirs.out_proj.weight,
    }
    assert_same_layer(DeltaNetMixer(16, 2, 4, False, True), theirs, weights, dtype)


def test_mingru_is_its_definition():
    mixer, x = shaken(MinGRUMixer(5, expand=2, kernel_size=3)), torch.randn(2, 9, 5)
    seen, h, outputs = torch.cat([torch.zeros(2, 2, 5), x], dim=1), torch.zeros(2, 10), []
    for t in range(9):
        taps = seen[:, t : t + 3].mT * mixer.convolution.weight.flatten(1)
        z, candidate = mixer.project(taps.sum(-1) + mixer.convolution.bias).chunk(2, dim=-1)
        h = (1 - z.sigmoid()) * h + z.sigmoid() * candidate
        outputs.append(mixer.merge(h))
    actual = mixer(x, PaddedSequences(torch.tensor([9, 9])), None)[0]
    expected, weights = torch.stack(outputs, dim=1), list(mixer.parameters())
    assert_near([actual, gradients(actual, weights)], [expected, gradients(expected, weights)])


@pytest.mark.parametrize("negative", [False, True])
def test_only_negative_eigenvalues_reverse_the_state(negative):
    mixer = DeltaNetMixer(1, 1, 1, negative_eigenvalues=negative, gated=False)
    mixer.convolution.weight.data.fill_(1)
    # The query, key, value, gate and beta.
    mixer.project.weight.data = torch.tensor([[1.0], [9], [0], [1], [30]])
    state = torch.zeros(1, 0, 3), torch.ones(1, 1, 1, 1)
    _, (_, after) = mixer(torch.ones(1, 1, 1), PaddedSequences(torch.tensor([1])), state)
    assert after.item() == pytest.approx(-1 if negative else 0, abs=1e-5)


@each(MODELS)
def test_the_cpu_kernels_agree_with_the_pytorch_code(make):
    """A width of 36 takes a whole vector and a part of one."""
    exact, lengths = shaken(make(3, hidden_size=36)).double(), [0, 70, 2, 1, 17]
    x, state = torch.randn(90, 3).double(), carried_state(exact, 5, "cpu")

    def results(model, dtype):
        def cast(t):
            return t.detach().to(dtype).requires_grad_() if t.is_floating_point() else t

        inputs = cast(x), map_state(cast, state)
        found = model.forward_packed(inputs[0], Packing.of(lengths), inputs[1])
        return found, gradients(found, [*floats(inputs), *model.parameters()])

    assert_near(results(deepcopy(exact).float(), torch.float32), results(exact, torch.float64))


@PATHS
@each(MODELS)
def test_padding_of_nan_changes_no_output_and_no_gradient(make, dtype):
    model, lengths = shaken(make(3, hidden_size=8)).to(dtype), torch.tensor([5, 70, 1])
    x, weights = torch.randn(76, 3, dtype=dtype), list(model.parameters())
    padded = pad_sequence(x.split(lengths.tolist()), batch_first=True, padding_value=torch.nan)
    actual = model(padded, lengths)[0][torch.arange(70) < lengths[:, None]]
    expected = model.forward_packed(x, Packing.of(lengths))[0]
    assert_near([actual, gradients(actual, weights)], [expected, gradients(expected, weights)])


@PATHS
@each(MODELS | {"full attention": partial(Transformer, context=None)})
def test_pieces_of_any_length_equal_the_whole(make, dtype):
    model, x = shaken(make(3, hidden_size=8)).to(dtype), torch.randn(2, 140, 3, dtype=dtype)
    state, outputs = None, []
    for piece in x.split([1, 1, 2, 65, 1, 70], dim=1):
        y, _, state = model(piece, torch.full((2,), piece.shape[1]), state)
        outputs.append(y)
    assert_near([torch.cat(outputs, dim=1), state], model(x, torch.tensor([140, 140]))[::2])


@each(MODELS)
def test_a_model_may_be_cast_to_bfloat16(make):
    model, x, lengths = shaken(make(3, hidden_size=8)), torch.randn(2, 5, 3), torch.tensor([5, 5])
    expected = model(x, lengths)[0]
    actual = model.bfloat16()(x.bfloat16(), lengths)[0]
    assert actual.dtype == torch.bfloat16
    assert_near(actual, expected, share=0.1)


@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
@pytest.mark.parametrize("kind, most", [(Mamba2, 300), (DeltaNet, 600)])
def test_the_operations_of_a_layer_grow_with_the_logarithm_of_the_length(kind, most, packed):
    usual, long = (count_layer(kind, 4, tokens, packed) for tokens in (4096, 65536))
    assert usual <= most
    assert long < 1.3 * usual


@pytest.mark.parametrize("rows, lengths", [(1, [4, 4, 4]), (3, [4])])
def test_the_cpu_kernels_need_a_length_for_each_row(rows, lengths):
    sequences = PaddedSequences(torch.tensor(lengths))
    with pytest.raises(ValueError, match=f"do not fit {rows} rows"):
        sequences.convolve(ShortConvolution(2, 3), torch.randn(rows, 4, 2), None)


@pytest.mark.parametrize("device", ["meta", CUDA])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_gpu_convolves_in_a_layout_and_a_type_that_avoid_cudnn(dtype, device):
    convolution = ShortConvolution(32, 4).to(device)
    x = torch.randn(2, 9, 32, device=device, dtype=dtype)
    if device == "meta":
        convolution.to(dtype)
    autocast = device == "cuda" and dtype != torch.float32
    with torch.autocast("cuda", dtype, autocast), Operations() as seen:
        y = convolution(x)
    given = seen.arguments[seen.names.index("aten::convolution")][0]
    assert given.is_contiguous() and given.dtype != torch.float16
    assert y.is_contiguous() and y.dtype == dtype


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_gpu_convolves_as_a_cpu_does(dtype):
    def results(convolution, x):
        y = convolution(x.requires_grad_())
        return [t.cpu() for t in (y, *gradients(y, [x, *convolution.parameters()]))]

    convolution, x = ShortConvolution(32, 4, silu=True), torch.randn(2, 9, 32)
    actual = results(deepcopy(convolution).to("cuda", dtype), x.to("cuda", dtype))
    assert_near(actual, results(convolution, x), share=1e-2)


def test_full_attention_takes_the_state_of_no_sequences():
    model, x, packing = Transformer(3, 8, 1, context=None), torch.empty(0, 3), Packing.of([])
    _, state = model.forward_packed(x, packing)
    assert model.forward_packed(x, packing, state)[0].shape == (0, 8)


def test_a_hybrid_of_attention_alone_is_the_transformer():
    theirs, ours = Transformer(3, 8, context=5), Hybrid(3, 8, 2, mixers=["attention"], context=5)
    for target, source in zip(ours.parameters(), theirs.parameters(), strict=True):
        target.data = source.data
    x, lengths = torch.randn(2, 20, 3), torch.tensor([20, 20])
    torch.testing.assert_close(ours(x, lengths)[0], theirs(x, lengths)[0])


def test_a_hybrid_repeats_its_list():
    model = Hybrid(3, 8, num_layers=3, mixers=["mingru", "mamba2"])
    assert [type(block.mixer) for block in model.blocks] == [MinGRUMixer, Mamba2Mixer, MinGRUMixer]


@pytest.mark.parametrize("settings", [{"mixers": []}, {"num_layers": 1}], ids=str)
def test_a_hybrid_drops_no_mixer(settings):
    with pytest.raises(SeqexpError, match="a layer for each"):
        Hybrid(3, 8, **settings)


@pytest.mark.parametrize("make", [Mamba2, DeltaNet])
def test_a_width_that_heads_do_not_divide_is_refused(make):
    with pytest.raises(SeqexpError, match=r"multiple of model\.heads=4"):
        make(3, hidden_size=9)


def test_a_pruned_convolution_follows_its_weights():
    model, x, lengths = MinGRU(3, 8, 1), torch.randn(1, 5, 3), torch.tensor([5])
    convolution = prune.l1_unstructured(model.blocks[0].mixer.convolution, "weight", 0.5)
    before = model(x, lengths)[0]
    convolution.weight_orig.data *= 3
    assert not torch.allclose(model(x, lengths)[0], before)


def test_full_attention_sees_the_first_token_and_forgets_ended_sequences():
    model, x = Transformer(3, 8, 1, context=None), torch.randn(2, 300, 3, requires_grad=True)
    y, _, (filled, pasts) = model(x, torch.tensor([300, 300]))
    assert torch.autograd.grad(y[0, -1, 0], x)[0][0, 0].any()
    _, _, (filled, pasts) = model(x[:, :2], torch.tensor([2, 2]), (torch.tensor([0, 7]), pasts))
    assert filled.tolist() == [2, 9]
    assert pasts[0].shape[1] == 9
