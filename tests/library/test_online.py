import pickle
from copy import deepcopy

import numpy as np
import pytest

import seqexp
from seqexp.tasks.heads.classes import ClassHead, TagHead
from seqexp.tasks.heads.ctc_decoder import WINDOW
from tests import harness
from tests.samples.speech import tones

pytestmark = pytest.mark.usefixtures("without_pictures")


class Peak(ClassHead):
    def pool(self, y, lengths, batch):
        peak = y.where(batch.mask[..., None], -9).amax(dim=1)
        return peak.repeat(1, 2)


class Counting(TagHead):
    def predict(self, corpus, score):
        return ({"tokens": length} for length in corpus.lengths)


def series(length, seed=0):
    random = np.random.default_rng(seed)
    values = (
        np.sin(np.arange(length)[:, None] * 2 * np.pi / 7) + random.normal(size=(length, 2)) / 9
    )
    return np.where(random.random((length, 2)) < 0.1, np.nan, values + 3)


def fit(folder, *overrides, **data):
    data["values"] = values = [series(60, seed) for seed in range(12)]
    if overrides[0] in ("task=classification", "task=regression"):
        data["labels"] = np.arange(12) % 2
    elif overrides[0] != "task=forecasting":
        data["tags"] = [(each[:, 0] > 3).astype(int) for each in values]
    settings = ["model=gru", "model.hidden_size=8", "trainer.max_steps=3", "optim.lr=0.05"]
    if "model=rocket" in overrides:
        settings = ["model.hidden_size=64"]
    settings += ["trainer.baselines=false", "trainer.refit=false", "trainer.device=cpu"]
    return seqexp.fit(*overrides, *settings, data=data, run_dir=folder)


def assert_close(found, wanted):
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        found, wanted = [found[key] for key in wanted], list(wanted.values())
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_close(*pair)
    else:
        assert type(found) is type(wanted)
        assert found == (pytest.approx(wanted, 1e-4, 1e-5) if type(wanted) is float else wanted)


def spoil(result):
    """As a caller may, who changes what they were given."""
    if isinstance(result, dict | list):
        for part in list(result.values() if isinstance(result, dict) else result):
            spoil(part)
        result.clear()


def held(stream):
    """The bytes of what the stream keeps for its predictions."""
    kept = {k: v for k, v in vars(stream._online).items() if k not in ("head", "machine")}
    return len(pickle.dumps(kept))


@pytest.mark.parametrize(
    ("overrides", "is_flat"),
    [
        (["task=classification", "task.shortcut=true"], True),
        (["task=regression", "task.shortcut=false"], True),
        (["task=forecasting", "task.horizon=3", "task.season=7"], True),
        (["task=forecasting", "task.horizon=1", "dataset.own_scale=false"], True),
        (["task=tagging"], False),
        (["task=token_regression"], False),
        (["task=classification", "model=rocket"], False),
        (["task=classification", f"task._target_={__name__}.Peak"], False),
        (["task=tagging", f"task._target_={__name__}.Counting"], False),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else None,
)
def test_each_result_is_the_prediction_for_the_rows_so_far(tmp_path, overrides, is_flat):
    model, values = fit(tmp_path, *overrides), series(300)
    values[:2, 0] = values[100:200, 1] = np.nan
    stream, sizes = model.stream(), []
    for start, stop in [(0, 1), (1, 4), (4, 5), (5, 70), (70, 190), (190, 191), (191, 300)]:
        stream.feed(values[start:stop])
        (whole,) = model.predict([values[:stop]])
        del whole["id"]
        spoil(stream.result())
        assert_close(stream.result(), whole)
        sizes.append(held(stream))
    assert (sizes[-1] < sizes[3] + 50) == is_flat


def test_the_next_tag_follows_from_the_tags_of_any_earlier_piece(tmp_path):
    model = fit(tmp_path, "task=next_tag")
    values, tags = series(9), [0, 1, 1, 0, *[np.nan] * 5]
    pieces = [seqexp.readers.Series.of("", values[s], tags=tags[s]) for s in np.s_[:4, 4:, :]]
    stream = model.stream()
    for piece in pieces[:2]:
        stream.feed(piece)
    assert_close({"id": "0"} | stream.end(), model.predict(pieces[2:])[0])
    stream = model.stream()
    stream.feed(values)
    with pytest.raises(seqexp.SeqexpError, match="predicts the next"):
        stream.result()


def test_rows_that_a_regular_series_lacks_between_pieces_are_asked_for(tmp_path):
    model = fit(tmp_path, "task=forecasting", "task.horizon=2", times=[np.arange(60)] * 12)
    values, times = series(30), np.arange(30)
    values[20:23] = np.nan

    def rows(at):
        return seqexp.readers.Series.of("", values[at], times=times[at])

    stream = model.stream()
    stream.feed(rows(np.r_[:20]))
    with pytest.raises(seqexp.SeqexpError, match="skips rows"):
        stream.feed(rows(np.r_[23:30]))
    stream.feed(rows(np.r_[20, 23:30]))
    assert_close({"id": "0"} | stream.end(), model.predict([rows(np.r_[:20, 23:30])])[0])


@pytest.fixture(scope="module")
def recogniser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recogniser")
    settings = ["optim.lr=0.05", "trainer.epochs=25", "model.dropout=0", "model.num_layers=1"]
    seqexp.fit(*harness.arguments("speech", *settings, "model.hidden_size=16"), run_dir=folder)
    return folder


@pytest.mark.parametrize("beam", [1, 4])
def test_a_long_transcript_is_the_same_streamed_and_whole(recogniser, beam, monkeypatch):
    monkeypatch.setattr("seqexp.tasks.heads.ctc_decoder.BEAM_WINDOW", WINDOW)
    model, signal = seqexp.load(recogniser, f"task.beam={beam}"), tones("bca ab " * 80)
    stream = model.stream()
    for piece in np.array_split(signal, 37):
        stream.feed((piece, 8000))
        result = stream.result()
        kept = deepcopy(result)
        spoil(result)
        assert stream.result() == kept
    (whole,) = model.predict([(signal, 8000)])
    assert len(whole["words"]) > 80
    assert whole["words"][-1]["end"] > 3 * WINDOW * model.module.head.target.token_seconds
    streamed = stream.end()
    assert streamed.pop("probability") == pytest.approx(whole.pop("probability"), rel=1e-3, abs=0)
    assert {"id": "0"} | streamed == whole
