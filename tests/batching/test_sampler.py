import json

import pytest
from torch.utils.data import DataLoader

from seqexp import BatchSampler, Bucketed, Padded, SeqexpError

LENGTHS = [5, 1, 9, 3, 3, 7, 2, 8, 4, 6, 1, 2, 5, 9, 3]


def sampler(seed=0):
    return BatchSampler(Bucketed(max_tokens=12, buckets=3), LENGTHS, seed=seed)


def test_a_data_loader_gets_each_item_once_and_the_callers_list_is_untouched():
    lengths = list(LENGTHS)
    loader = DataLoader(range(15), batch_sampler=BatchSampler(Padded(batch_size=4), lengths))
    assert len(loader) == 4
    assert sorted(item for batch in loader for item in batch.tolist()) == list(range(15))
    assert lengths == LENGTHS


def test_epochs_advance_by_themselves_and_set_epoch_repeats_one():
    batches = sampler()
    first, second = list(batches), list(batches)
    assert first != second
    batches.set_epoch(1)
    assert list(batches) == second


def test_resume_at_every_batch():
    whole = sampler()
    whole.set_epoch(3)
    expected, following = list(whole), list(whole)
    whole.set_epoch(3)
    for served, _ in enumerate(whole, 1):
        resumed = sampler()
        resumed.load_state_dict(json.loads(json.dumps(whole.state_dict())))
        resumed.set_epoch(3)
        assert (list(resumed), list(resumed)) == (expected[served:], following)


@pytest.mark.filterwarnings("ignore:.*(fork|worker).*")
def test_the_saved_position_ignores_what_workers_prefetched():
    batches = sampler()
    loader = iter(DataLoader(range(15), batch_sampler=batches, num_workers=1, prefetch_factor=3))
    next(loader)
    assert batches.state_dict()["position"] > 1
    resumed = sampler()
    resumed.load_state_dict(batches.state_dict(consumed=1))
    assert list(resumed) == [batch.tolist() for batch in loader]


def test_another_samplers_state_is_refused():
    with pytest.raises(SeqexpError, match="another strategy, seed"):
        sampler(seed=1).load_state_dict(sampler().state_dict())


def test_a_state_for_other_lengths_is_refused_and_changes_nothing():
    mine, other = (BatchSampler(Padded(batch_size=4), x) for x in (LENGTHS, LENGTHS[::-1]))
    list(mine)
    before = mine.state_dict()
    with pytest.raises(SeqexpError, match="list of lengths"):
        mine.load_state_dict(other.state_dict())
    assert mine.state_dict() == before


@pytest.mark.parametrize("strategy", ["bucketed", Bucketed])
def test_a_name_or_a_class_is_not_a_strategy(strategy):
    with pytest.raises(SeqexpError, match="Give a strategy"):
        BatchSampler(strategy, LENGTHS)
