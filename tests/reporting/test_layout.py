import numpy as np
import pytest
from matplotlib.image import imread

from seqexp import Packed, Padded
from seqexp.batching.stateful import Stateful
from seqexp.batching.statistics import measure
from seqexp.reporting.layout import Layout, draw_layouts


def draw(strategy, lengths, path, title="$\\frac$ 日本"):
    plan = strategy.plan(lengths)
    layout = Layout("$x^$", plan, measure(plan, plan), joined=False)
    draw_layouts(title, np.array(lengths), [layout], path)
    return np.round(255 * imread(path)[..., :3])


@pytest.mark.parametrize("strategy", [Padded(batch_size=8), Stateful(batch_size=8, window=40)])
def test_the_grey_area_is_the_padding(tmp_path, strategy):
    lengths = np.random.default_rng(0).integers(1, 41, 24)
    steps = draw(strategy, lengths, tmp_path / "plan.png")[500:, 240:]
    grey, white = ((steps == shade).all(axis=-1) for shade in ((0xD9, 0xDD, 0xE3), 255))
    assert grey.sum() / (~white).sum() == pytest.approx(strategy.plan(lengths).padding, abs=0.01)


def test_a_packed_step_has_no_grey_and_the_area_of_its_tokens(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 41, 24)
    plans = [kind(batch_size=8).plan(lengths) for kind in (Packed, Padded)]
    layouts = [Layout("", plan, measure(plan, plan), joined=False) for plan in plans]
    draw_layouts("", lengths, layouts, tmp_path / "plan.png")
    steps = imread(tmp_path / "plan.png")[500:, 240:, :3]
    packed, padded = ((np.ptp(half, axis=-1) > 0.2).sum() for half in np.array_split(steps, 2))
    assert packed == pytest.approx(padded, rel=0.02)


@pytest.mark.parametrize("kind", [Padded, Packed])
@pytest.mark.parametrize("lengths", [[7], [0, 0, 3], [0, 1, 1, 2, 100_000]])
def test_odd_lengths_still_draw_their_tokens(tmp_path, lengths, kind):
    steps = draw(kind(batch_size=2), lengths, tmp_path / "plan.png")[500:, 240:]
    assert (np.ptp(steps, axis=-1) > 50).any()
