"""Every format gives the clean result, or a message that names the file."""

import re
import shutil

import numpy as np
import pytest

from seqexp import SeqexpError
from tests.data.formats import FORMATS, LENGTHS, encoded

BINARY = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X \xff\xfe"


def strew(root):
    """What desktops, editors and notebooks leave behind."""
    for path in [path for path in root.rglob("*") if path.is_file()]:
        for stray in (".DS_Store", "Thumbs.db", "desktop.ini", f"._{path.name}", f"~${path.name}"):
            path.with_name(stray).write_bytes(BINARY)
        for copy in (
            root / "__MACOSX" / path.name,
            path.parent / ".ipynb_checkpoints" / f"{path.stem}-checkpoint{path.suffix}",
        ):
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(path, copy)


@pytest.mark.parametrize("name", FORMATS)
def test_awkward_files(name, tmp_path):
    reader, write, paired, free = FORMATS[name]

    def written(folder, lengths):
        (tmp_path / folder).mkdir()
        return tmp_path / folder, write(tmp_path / folder, lengths)

    def refuses(content):
        path.write_bytes(content)
        with pytest.raises(SeqexpError, match=re.escape(path.name)):
            encoded(reader, root)

    root, path = written("clean", LENGTHS)
    clean, whole = encoded(reader, root), path.read_bytes()
    assert len(clean[0]) == len(LENGTHS)

    root = root.rename(tmp_path / "Zoë's 数据 (1)")
    path = root / path.relative_to(tmp_path / "clean")
    strew(root)
    if name != "class-folders":
        (root / "README.txt").write_text("Not data.")
    np.testing.assert_equal(encoded(reader, root), clean)

    if name in ("wav", "flac", "ogg", "mp3", "sphere"):
        path.write_bytes(b"")
        examples, notes = encoded(reader, root)
        assert len(examples) == len(LENGTHS) - 1
        assert [n for note, n in notes.items() if note.startswith("empty recordings")] == [1]
    else:
        refuses(b"")
    refuses(BINARY)
    is_text = b"\0" not in whole
    last_line = whole.rstrip()[:-4].rfind(b"\n") + 1
    cut = whole[: last_line + 3 if is_text else len(whole) * 9 // 10]
    if free:
        path.write_bytes(cut)
        assert len(encoded(reader, root)[0]) == len(LENGTHS)
    else:
        refuses(cut)
    if not is_text:
        refuses(b"id,time\n1,2\n")

    one_item, other = written("one item", [4])
    if paired:
        refuses(other.read_bytes())
    if name.startswith(("documents", "class")):
        with pytest.raises(SeqexpError, match=r"one item.*two or more labels"):
            encoded(reader, one_item)
    else:
        assert len(encoded(reader, one_item)[0]) == 1

    one_step, _ = written("one step", [1, 1])
    if name.startswith(("events", "easytpp", "times", "rmtpp")):
        with pytest.raises(SeqexpError, match=r"one step.*two events"):
            encoded(reader, one_step)
    else:
        assert len(encoded(reader, one_step)[0]) == 2
