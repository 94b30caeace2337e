import pytest
import torch

from seqexp.tasks.encoders.pen import TextWindow


@pytest.fixture
def window():
    torch.manual_seed(0)
    return TextWindow(input_size=4, symbols=6, size=5, components=2, pace=0.25)


def test_it_starts_at_the_datas_pace_and_rests_on_the_end(window):
    weights, position = window.weights(torch.zeros(1, 400, 4), torch.tensor([3]), 5)
    assert weights[0, [1, 5, 9, 399]].argmax(dim=-1).tolist() == [0, 1, 2, 2]
    assert weights[0, :, :3].sum(dim=-1).tolist() == pytest.approx([1] * 400)
    assert position[0].tolist() == pytest.approx([100, 100], rel=1e-4)


def test_a_carried_position_goes_on_and_zero_is_a_fresh_one(window):
    x, text, lengths = 5 * torch.randn(2, 12, 4), torch.randint(6, (2, 5)), torch.tensor([5, 3])
    whole, end = window(x, text, lengths, None)
    first, middle = window(x[:, :7], text, lengths, torch.zeros(2, 2))
    second, after = window(x[:, 7:], text, lengths, middle)
    assert torch.allclose(torch.cat([first, second], dim=1), whole, atol=1e-5)
    assert torch.allclose(after, end) and (after > middle).all()
    assert not torch.allclose(window(x[:, 7:], text, lengths, None)[0], second, atol=1e-2)


def test_padding_after_the_text_is_not_read(window):
    x, text, lengths = torch.randn(1, 20, 4), torch.tensor([[2, 3, 0, 4, 5]]), torch.tensor([3])
    padded, alone = (window(x, ids, lengths, None)[0] for ids in (text, text[:, :3]))
    assert torch.allclose(padded, alone, atol=1e-6)
