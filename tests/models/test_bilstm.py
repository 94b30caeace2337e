import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from seqexp.batching.batch import mask_of
from seqexp.models.bilstm import BiLSTM


def test_it_equals_pytorchs_packed_two_way_lstm():
    model = BiLSTM(3, hidden_size=4, num_layers=2)
    packed = nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True)
    packed.load_state_dict(
        {
            name.replace("l0", f"l{depth}") + suffix: value
            for suffix, layers in [("", model.forwards), ("_reverse", model.backwards)]
            for depth, layer in enumerate(layers)
            for name, value in layer.state_dict().items()
        }
    )
    x, lengths = torch.randn(3, 7, 3, requires_grad=True), torch.tensor([7, 4, 1])
    expected, _ = pad_packed_sequence(packed(pack_padded_sequence(x, lengths, True))[0], True)
    real = mask_of(lengths, 7)
    ours, theirs = model(x, lengths)[0][real], expected[real]
    torch.testing.assert_close(ours, theirs)
    weights = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, weights) for y in (ours, theirs)))
