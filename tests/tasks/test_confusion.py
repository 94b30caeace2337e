from seqexp.tasks.confusion import confusion, draw_confusion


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


def test_a_label_is_never_read_as_mathematics(tmp_path):
    names = [r"$\nosuch$", "$5 to $10"]
    columns = {"true_class": [0, 1], "predicted_class": [0, 1]}
    draw_confusion({"reference": names, "prediction": names, **columns}, tmp_path / "c.png")
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
