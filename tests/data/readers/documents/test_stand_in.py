from seqexp.data.readers.documents.stand_in import dated_passages


def test_each_split_has_every_label_and_addresses_of_its_own():
    records = list(dated_passages())
    assert len({(r.group, r.split) for r in records}) == len({r.group for r in records})
    assert len({(r.split, r.data.label) for r in records}) == 3 * 5
    assert all(0 <= int(r.id[:4]) - int(r.data.label) < 50 for r in records)
