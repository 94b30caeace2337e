import matplotlib
import numpy as np
import pytest

from seqexp.tasks.plots.confusion import confusion, draw_confusion


def test_rows_are_true_labels_in_order_of_rank():
    names, counts = confusion(
        {
            "reference": ["high", "mid", "high"],
            "prediction": ["low", "high", "low"],
            "true_rank": [3, 2, 3],
            "predicted_rank": [1, 3, 1],
        }
    )
    assert names == ["low", "mid", "high"]
    assert counts.tolist() == [[0, 0, 0], [0, 0, 1], [2, 0, 0]]


def test_very_many_labels_make_a_small_matrix():
    true = np.append(np.arange(100_000), [99_999] * 5)
    names = true.astype(str).tolist()
    found, counts = confusion(
        {"reference": names, "prediction": names, "true_class": true, "predicted_class": true}
    )
    assert found[-3:] == ["37", "99999", "(99,961 others)"]
    assert counts.trace() == len(true) and counts.diagonal()[-3:].tolist() == [1, 6, 99_961]


@pytest.mark.filterwarnings("error")
def test_a_label_is_never_read_as_mathematics_whatever_the_users_style(tmp_path):
    names = [r"$\nosuch$", "$5 to $10\n日本"]
    pairs = {"reference": names, "prediction": names}
    pairs |= {"true_class": [0, 1], "predicted_class": [0, 1]}
    with matplotlib.rc_context({"text.usetex": True}):
        draw_confusion(pairs, tmp_path / "c.png", "tokens")
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
