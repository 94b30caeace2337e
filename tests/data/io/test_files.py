import bz2
import gzip
import lzma

import numpy as np
import pyarrow as pa
import pytest

from seqexp import SeqexpError
from seqexp.data import limits
from seqexp.data.io.files import lines_of

PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.fixture(params=PACKERS)
def packed(request, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1 << 20)

    def pack(text):
        path = tmp_path / f"a.txt{request.param}"
        path.write_bytes(PACKERS[request.param](text.encode()))
        return path

    return pack


def test_text_that_expands_beyond_the_limit_is_refused_early(packed):
    lines = []
    with pytest.raises(SeqexpError, match=r"a\.txt\.\w+ unpacks to more than the limit"):
        lines.extend(lines_of(packed("a b\n" * 2**19), "utf-8"))
    assert len(lines) < 2**18


def test_ordinary_text_may_be_large_and_repetitive_text_small(packed):
    numbers = "\n".join(map(str, np.random.default_rng(0).integers(10**9, size=120_000)))
    for text in (numbers, "a b\n" * 2**17):
        assert "".join(lines_of(packed(text), "utf-8")) == text
