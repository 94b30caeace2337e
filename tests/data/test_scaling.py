from itertools import pairwise

import numpy as np
import pandas as pd

from seqexp.data.scaling import RunningScale

random = np.random.default_rng(0)
VALUES = random.normal(size=(300, 2)).cumsum(axis=0)
VALUES[random.random(VALUES.shape) < 0.2] = np.nan
VALUES[:3, 0] = np.nan


def scaled(*series, season=5):
    return RunningScale(season)(np.concatenate(series), np.cumsum([0, *map(len, series)]))


def test_the_scale_follows_its_definition():
    frame = pd.DataFrame(VALUES)

    def mean(terms):
        return terms.ewm(alpha=1 / 64).mean()

    change, distance = frame - frame.ffill().shift(), frame - mean(frame)
    spread, relative = scaled(VALUES, season=None)
    np.testing.assert_allclose(spread, mean(change.abs()).fillna(0), rtol=1e-5)
    known = change.notna()
    expected = np.stack([distance / mean(distance.abs()), change / spread], axis=-1)
    np.testing.assert_allclose(2 * np.sinh(relative[known] / 2), expected[known], atol=1e-5)
    seasonal = mean(frame.diff(5).abs())
    np.testing.assert_allclose(scaled(VALUES).spread[20:], seasonal[20:], rtol=1e-5)


def test_neither_its_unit_nor_its_neighbours_change_a_series():
    alone, together = scaled(VALUES), scaled(1e12 * VALUES + 1e15, 1e-9 * VALUES)
    np.testing.assert_allclose(together.relative, np.vstack([alone.relative] * 2), atol=1e-5)
    np.testing.assert_allclose(together.spread[300:], 1e-9 * alone.spread, rtol=1e-5)


def test_pieces_give_what_the_whole_does_so_no_row_sees_a_later_one():
    running = RunningScale(5)
    edges = pairwise([0, 1, 2, 7, 8, 150, 300])
    pieces = [running(VALUES[start:stop], np.array([0, stop - start])) for start, stop in edges]
    for whole, parts in zip(scaled(VALUES), zip(*pieces, strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-6)


def test_a_constant_series_has_no_scale():
    spread, relative = scaled(np.full((200, 1), 0.1))
    assert not spread.any()
    assert not relative[..., :3].any()
