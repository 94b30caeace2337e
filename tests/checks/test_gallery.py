import pytest

from seqexp.checks.backbone import check_backbone
from tests.checks import gallery

LONGEST = "it takes the run's longest sequence"


def name(value):
    return getattr(value, "__name__", "")


def broken(kind, **run):
    return {f.claim: f.gap for f in check_backbone(kind, window=8, **run) if not f.holds}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "claim"), gallery.FAULTY.items(), ids=name)
def test_a_fault_is_caught_under_its_claim(kind, claim):
    assert claim in broken(kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", gallery.SOUND, ids=name)
def test_a_sound_model_passes(kind):
    assert broken(kind) == {}


def test_a_limit_on_the_length_is_found_and_must_cover_the_data(caplog):
    assert broken(gallery.TableOfPositions, longest=600) == {}
    assert "so it is checked on 592" in caplog.text
    assert list(broken(gallery.TableOfPositions, longest=601)) == [LONGEST]


def test_a_limit_on_carried_positions_must_cover_a_joined_lane():
    assert broken(gallery.CarriesItsPlaceInATable, longest=4096, windowed=True) == {}
    assert list(broken(gallery.CarriesItsPlaceInATable, longest=4097, windowed=True)) == [LONGEST]
