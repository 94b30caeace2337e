import shutil

import pytest

from seqexp import SeqexpError
from seqexp.data.readers.handwriting.reader import Handwriting
from tests.samples.handwriting import write_form

STROKES = [[(10, 20), (11, 23)], [], [(15, 20)], [(16, 21), (18, 21)]]
LINES = [(STROKES, "first line"), (STROKES[:1], "zoë"), (STROKES[2:], "third")]


@pytest.fixture
def root(tmp_path):
    write_form(tmp_path, "a01-000u", LINES)
    return tmp_path


def read(root, **settings):
    return {r.id: r.data for r in Handwriting(root=str(root), **settings).records()}


def file(root, name):
    return next(root.rglob(name))


def test_offsets_and_the_pen_lifted_on_each_strokes_last_point(root):
    points = read(root)["a01-000u-01"].points
    assert points.tolist() == [[0, 0, 0], [1, 3, 1], [4, -3, 1], [1, 1, 0], [2, 0, 1]]


def test_text_goes_by_the_lines_number_and_not_its_rank(root):
    file(root, "*-02.xml").unlink()
    texts = {name: ink.text for name, ink in read(root).items()}
    assert texts == {"a01-000u-01": "first line", "a01-000u-03": "third"}


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("\ufeffCSR:\r\n\r\nfirst line\r\nzoë\r\nthird", "utf-8"),
        ("OCR:\n\nx\n  \nCSR: \n \n\n first line \n\nzoe\u0308\nthird\n\n", "utf-8"),
        ("CSR:\n\nfirst line%%%%%%%%%%%zoë\nthird\n", "utf-8"),
        ("CSR:\n\nfirst line\nzoë\nthird\n", "cp1252"),
    ],
)
def test_transcripts_as_people_save_them(content, encoding, root):
    file(root, "*.txt").write_bytes(content.encode(encoding))
    settings = {} if encoding == "utf-8" else {"encoding": encoding}
    assert [ink.text for ink in read(root, **settings).values()] == [text for _, text in LINES]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<a><Stroke>", "no element found"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "declares an XML entity"),
        ('<a><Stroke><Point x="1"/></Stroke></a>', "stroke 1, point 1 has"),
        ('<a><Stroke/><Stroke><Point x="nan" y="1"/></Stroke></a>', "stroke 2, point 1 has"),
    ],
)
def test_a_bad_stroke_file_is_named(content, message, root):
    file(root, "*-02.xml").write_text(content)
    with pytest.raises(SeqexpError, match=f"a01-000u-02.xml.*{message}"):
        read(root)


def test_a_second_copy_is_refused_only_if_it_differs(root):
    once = read(root)
    shutil.copytree(root / "lineStrokes", root / "backup")
    assert read(root).keys() == once.keys()
    changed = file(root / "backup", "*-02.xml")
    changed.write_bytes(changed.read_bytes() + b" ")
    with pytest.raises(SeqexpError, match=r"backup.*lineStrokes.* differ"):
        read(root)


def test_the_real_files(real_data):
    lines = read(real_data / "formats" / "iam")
    assert [len(ink.points) for ink in lines.values()] == [568, 606, 462, 603, 585, 400]
    assert lines["a01-000u-02"].text == "from nomnating any more Labour"
