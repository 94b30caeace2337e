"""Stored runs rely on the stand-ins that are made from shipped files staying as they are."""

import hashlib
import json
from dataclasses import asdict

import numpy as np
import pytest

from seqexp.data.readers.documents.reader import Documents
from seqexp.data.readers.handwriting.reader import Handwriting
from seqexp.data.readers.tagged.reader import Tagged
from seqexp.data.readers.text.reader import Text


def rounded(points):
    return np.rint(points * 1000).astype(int).tolist()


@pytest.mark.parametrize(
    ("reader", "records"),
    [
        (Text, "5310cb2b9ce6c13b"),
        (Tagged, "5aa806517a09fc42"),
        (Documents, "efbb6bbded51d15d"),
        (Handwriting, "957e66b18d5073d6"),
    ],
)
def test_the_records_keep_their_hash(reader, records):
    def plain(value):
        return rounded(value) if isinstance(value, np.ndarray) else asdict(value)

    rows = [(r.id, r.data, r.split, r.group, r.label, r.tags) for r in reader().records()]
    assert hashlib.sha256(json.dumps(rows, default=plain).encode()).hexdigest()[:16] == records
