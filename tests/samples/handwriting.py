import pickle

import h5py
import numpy as np

VARIANTS = {"pen": ["task=pen"]}

CHARACTERS = " abc$"


def write_hdf5(path, lines, **replaced):
    """`lines` are pairs of points and text. `replaced` arrays stand in, and None leaves one out."""

    def spans(items):
        ends = np.cumsum([len(item) for item in items])
        return np.stack([np.append(0, ends[:-1]), ends], axis=1).astype(np.int32)

    paths, texts = zip(*lines, strict=True)
    arrays = {
        "pt_seq": np.concatenate(paths).astype(np.float32),
        "pt_idx": spans(paths),
        "str_seq": np.array([CHARACTERS.index(c) for c in "".join(texts)], np.int32),
        "str_idx": spans(texts),
    }
    with h5py.File(path, "w") as file:
        file.update({k: v for k, v in (arrays | replaced).items() if v is not None})
    by_id = {np.int32(i): np.bytes_(c) for i, c in enumerate(CHARACTERS)}
    both = ({c: i for i, c in by_id.items()}, by_id)
    path.with_name("char_dict.pkl").write_bytes(pickle.dumps(both, protocol=2))


def write_form(root, form, lines, writer=None):
    """An IAM-OnDB form such as a01-000u. `lines` are pairs of strokes and text."""
    folder = f"{form[:3]}/{form[:7]}"

    def save(path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")

    for number, (strokes, _) in enumerate(lines, 1):
        points = ["".join(f'<Point x="{x}" y="{y}"/>' for x, y in stroke) for stroke in strokes]
        body = "".join(f"<Stroke>{stroke}</Stroke>" for stroke in points)
        content = f"<Session><StrokeSet>{body}</StrokeSet></Session>"
        save(root / "lineStrokes" / folder / f"{form}-{number:02d}.xml", content)
    written = "".join(f"{text}\n" for _, text in lines)
    save(root / "ascii" / folder / f"{form}.txt", f"OCR:\n\nthe prompt\n\nCSR:\n\n{written}")
    if writer:
        content = f'<Session><General><Form id="{form}" writerID="{writer}"/></General></Session>'
        save(root / "original" / folder / f"strokes{form[7:]}.xml", content)


def write(folder):
    random = np.random.default_rng(0)

    def line(number):
        size = 2 + number * 5 % 13
        points = np.column_stack([random.normal(size=(size, 2)), random.random(size) < 0.3])
        return points, "abc $a$b"[: 1 + number % 8]

    write_hdf5(folder / "hand_training.hdf5", [line(number) for number in range(28)])
    write_hdf5(folder / "hand_validation.hdf5", [line(number) for number in range(5)])
    return [f"dataset.root={folder}"]


def labels_for(task, folder):
    return ["task.infeasible=skip"] * (task == "ctc")
