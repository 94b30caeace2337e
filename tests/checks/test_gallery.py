import pytest

from seqexp.checks.backbone import check_backbone
from tests.checks import gallery


def name(value):
    return getattr(value, "__name__", "")


def broken(kind):
    return {f.claim: f.gap for f in check_backbone(kind, window=8) if not f.holds}


@pytest.mark.parametrize(("kind", "claim"), gallery.FAULTY.items(), ids=name)
def test_a_fault_is_caught_under_its_claim(kind, claim):
    assert claim in broken(kind)


@pytest.mark.parametrize("kind", gallery.SOUND, ids=name)
def test_a_sound_model_passes(kind):
    assert broken(kind) == {}


def test_a_limit_on_the_length_is_said_and_must_cover_the_data(caplog):
    list(check_backbone(gallery.TableOfPositions, window=8, longest=60))
    assert "so it is checked on 60" in caplog.text
    with pytest.raises(IndexError):
        list(check_backbone(gallery.TableOfPositions, window=8, longest=65))
