import pytest

from seqexp.metrics.definitions import summarise
from seqexp.reporting.comparison import compare
from seqexp.reporting.loading import find_jobs
from seqexp.reporting.section import Section
from seqexp.reporting.warnings import stale_note, warnings_of
from seqexp.runs.directory import write_baseline_rows

GPU = {"hardware": {"cpu": "Z80", "gpu": "H100"}}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        ({"result": {"steps": 21}}, None),
        ({"result": {"steps": 1, "tokens": 1000}}, None),
        ({"result": {"steps": 40}}, "tokens per step, from 50 [chunked] to 100 [padded]"),
        ({"result": {"steps": 10, "tokens": 1000}}, "tokens trained on"),
        ({"result": {"data": "stand-in: digits"}}, "not results on a published corpus"),
        ({"result": {"test": {"wer": 0.1, "joined": True}}}, "joined text"),
        ({"environment": {"data_fingerprint": "bb"}}, "differ in data"),
        ({"environment": GPU}, "H100"),
        ({"environment": {"threads": 8}}, "differ in hardware"),
        ({"environment": {"resumed": [GPU | {"threads": 2}]}}, "differ in hardware"),
        ({"environment": {"seqexp_sha256": "ff"}}, "differ in software"),
        ({"environment": {"versions": {"torch": "3"}}}, "differ in software"),
        ({"result": {"stale_gradients": True}}, "The chunked arm trained a whole-sequence loss"),
    ],
)
def test_each_unfairness_gives_its_one_warning(write_run, tmp_path, change, expected):
    for seed in (0, 1):
        write_run({"batching": "padded", "seed": seed})
        write_run({"batching": "chunked", "seed": seed}, **change)
    found = list(warnings_of(*compare(find_jobs(tmp_path))))
    assert [expected in text for text in found] == ([True] if expected else [])


def test_missing_seeds_are_pointed_out(write_run, tmp_path):
    write_run({"batching": "padded"})
    write_run({"batching": "chunked"})
    assert "One seed" in next(warnings_of(*compare(find_jobs(tmp_path))))
    write_run({"batching": "padded", "seed": 1})
    assert "chunked has 1" in next(warnings_of(*compare(find_jobs(tmp_path))))


@pytest.mark.parametrize(("best", "warned"), [(1, True), (2, False), (3, True)])
def test_a_pick_at_the_end_of_its_range_is_pointed_out(write_run, tmp_path, best, warned):
    for lr in (1, 2, 3):
        write_run({"optim.lr": lr}, valid=[0.1 if lr == best else 0.2])
    found = warnings_of(*compare(find_jobs(tmp_path), ["optim.lr"]))
    assert any("wider range" in text for text in found) == warned


def test_unpicked_rates_point_to_select(write_run, tmp_path):
    write_run({"optim.lr": 1})
    write_run({"optim.lr": 2})
    for select in ([], ["optim.lr"]):
        found = warnings_of(*compare(find_jobs(tmp_path), select))
        assert any("--select optim.lr" in text for text in found) != bool(select)


def said(folder, words):
    return [text for text in Section(*compare(find_jobs(folder)), {}).warnings if words in text]


@pytest.mark.parametrize(
    ("count", "asked", "expected"),
    [
        (1100, (None, None), None),
        (1101, (None, None), "from 1,000 [lstm] to 1,101 [gru]. Set model.parameters=N"),
        (1200, (1000, 1000), "model.num_layers"),
        (2000, (1000, 2000), None),
    ],
)
def test_unequal_parameters_are_pointed_out(write_run, tmp_path, count, asked, expected):
    for model, own, wanted in zip(("lstm", "gru"), (1000, count), asked, strict=True):
        write_run({"model": model, "model.parameters": wanted}, result={"parameters": own})
    assert [expected in text for text in said(tmp_path, "in parameters")] == [True] * bool(expected)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([500] * 20, "is at least as good"),
        ([499] * 20, "sits at"),
        ([100, 800] * 10, "sits at"),
        ([450] * 20, None),
    ],
)
def test_an_arm_at_its_baseline_is_pointed_out(write_run, tmp_path, errors, expected):
    simple = {"id": [f"u{i}" for i in range(20)], "word_errors": [500] * 20, "words": [1000] * 20}
    result = {"baselines": [{"name": "constant", **summarise(["wer"], simple)}]}
    run = write_run(outputs=simple | {"word_errors": errors}, result=result)
    write_baseline_rows(run.baseline_outputs, {"constant": simple})
    assert [expected in text for text in said(tmp_path, '"constant"')] == [True] * bool(expected)


def code(seqexp, users=None):
    return {"seqexp_sha256": seqexp, "own_code_sha256": {"mine.Net": users} if users else {}}


@pytest.mark.parametrize(
    ("built_in", "own", "expected"),
    [
        (code("a"), [code("a", "x")] * 2, None),
        (code("a"), [code("a", "x"), code("a", "y")], "mine.Net at y [mine / v2-"),
        (code("a"), [code("z", "x")], "seqexp at a [lstm]; the code of seqexp at z [mine]"),
    ],
)
def test_a_users_code_is_compared_only_with_itself(write_run, tmp_path, built_in, own, expected):
    write_run({"model._target_": "seqexp.models.lstm.LSTM"}, environment=built_in)
    for seed, environment in enumerate(own):
        write_run(
            {"model": "mine", "model._target_": "mine.Net", "seed": seed}, environment=environment
        )
    assert [expected in text for text in said(tmp_path, "software")] == [True] * bool(expected)


@pytest.mark.parametrize(
    ("stale", "who"),
    [
        ((True, True, True), "All arms"),
        ((False, True, True), "The chunked arms"),
        ((False, True, False), "The arms [chunked / 4]"),
        ((False, False, False), ""),
    ],
)
def test_the_stale_arms_are_named_exactly(write_run, tmp_path, stale, who):
    for (batching, window), own in zip(
        [("padded", 4), ("chunked", 4), ("chunked", 8)], stale, strict=True
    ):
        write_run(
            {"batching": batching, "batching.window": window}, result={"stale_gradients": own}
        )
    arms = compare(find_jobs(tmp_path))[0].arms
    assert (stale_note(arms).partition(" trained")[0], stale_note(arms[1:2])) == (who, "")


@pytest.mark.parametrize(("identity", "warned"), [("same", False), ("other", True)])
def test_arrays_that_were_rounded_otherwise_are_the_same_data(
    write_run, tmp_path, identity, warned
):
    write_run({"seed": 0}, environment={"data_identity": "same"})
    write_run({"seed": 1}, environment={"data_fingerprint": "bb", "data_identity": identity})
    assert bool(said(tmp_path, "differ in data")) == warned


@pytest.mark.parametrize(
    ("settings", "source", "tokens", "warned"),
    [
        ({}, "files", 99, False),
        ({"dataset.root": "/moved", "dataset.unset": None}, "files", 99, False),
        ({}, "", 99, False),
        ({}, "other files", 99, True),
        ({"dataset.mels": 80}, "files", 99, True),
        ({}, "files", 98, True),
    ],
)
def test_between_versions_the_data_is_told_by_its_files_settings_and_splits(
    write_run, tmp_path, settings, source, tokens, warned
):
    write_run({"dataset.mels": 40}, environment={"data_identity": "i", "data_source": "files"})
    hashes = {"seqexp_sha256": "b", "data_fingerprint": "bb", "data_identity": "j"}
    write_run(
        {"seed": 1, "dataset.mels": 40, **settings},
        environment={**hashes, "data_source": source},
        result={"splits": {"test": {"sequences": 12, "tokens": tokens}}},
    )
    assert bool(said(tmp_path, "differ in data")) == warned
