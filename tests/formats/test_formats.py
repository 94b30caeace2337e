"""What each released format stored opens whole, and goes on as it did then."""

import csv
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from seqexp.config import repeated
from seqexp.config.compose import compose
from seqexp.config.job_name import job_name
from seqexp.migrations import KEPT_DEFAULTS, StoredRun, migrate
from seqexp.runs.resume import flatten
from tests import harness
from tests.formats.make import RESUMED, resume, sampler

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))
SWEEPS = sorted(Path(__file__).parent.glob("sweeps/*.zip"))


def expected(archive):
    return json.loads(zipfile.Path(archive, "expected.json").read_text())


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Into the working directory, where the runs look for their data."""
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return shutil.unpack_archive


@pytest.mark.slow
@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(
    ("archive", "name"),
    [
        pytest.param(a, n, id=f"{a.stem}-{n}")
        for a in ARCHIVES
        for n in expected(a)["resumed_losses"]
    ],
)
def test_a_run_scores_and_resumes(archive, name, unpack, cli):
    """The archive's own caches are there, and must be passed over."""
    unpack(archive)
    path = Path("runs", name)
    recorded, outcome = json.loads((path / "result.json").read_text()), cli("evaluate", path)
    assert outcome.code == 0, outcome.err
    assert "not quite as it was" not in outcome.err
    assert json.loads(outcome.out)["loss"] == pytest.approx(recorded["test"]["loss"], rel=1e-5)

    result = resume(path)
    assert result["steps"] == RESUMED
    wanted = expected(archive)["resumed_losses"][name]
    assert result["valid"]["loss"] == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_report_reads_a_run(archive, unpack, cli):
    unpack(archive)
    run = Path("runs", "lm" if archive.stem == "1" else "text")
    assert cli("report", run).code == 0
    assert "perplexity" in (run / "report/index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["ctc", "seq2seq"])
def test_a_run_without_counts_of_edits_is_reported_beside_one_with_them(name, unpack, cli):
    unpack(ARCHIVES[0])
    for copy in ("old", "new"):
        shutil.copytree(Path("runs", name), Path("both", copy))
    resume(Path("both/new"))
    assert cli("report", "both").code == 0
    section = Path("both/report/tables.md").read_text().partition("### Test metrics")[2]
    table = section.strip().partition("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[2:-1]] for line in table)
    assert header == ["wer", "sub", "del", "ins", "loss", "cer", "ser"]
    *arms, trivial = (row[1:4].count("-") for row in rows)
    assert (sorted(arms), trivial) == ([0, 3], 0)


def test_a_run_from_before_beam_search_can_use_it(unpack, cli):
    unpack(ARCHIVES[0])
    greedy, wide = (
        json.loads(cli("predict", "runs/ctc", "samples/speech/1.wav", *overrides).out)
        for overrides in ([], ["task.beam=64"])
    )
    assert wide["probability"] > greedy["probability"]
    assert [word["word"] for word in wide["words"]] == wide["prediction"].split()


@pytest.mark.slow
@pytest.mark.usefixtures("without_pictures")
def test_fine_tuning_keeps_the_head_of_a_forecasting_run(unpack, cli):
    unpack(ARCHIVES[1])
    data = "dataset=arrays", "dataset.root=samples/arrays/all.npz", "dataset.split_by=id"
    model = "model=gru", "model.hidden_size=8", "model.num_layers=2", "task.embedding_size=4"
    start = "init_from=runs/arrays-forecasting", "trainer.max_steps=1", "hydra.run.dir=tuned"
    refused = cli(*data, *model, "task=forecasting", *start)
    assert refused.code != 0
    assert "dataset.own_scale=false" in refused.err
    done = cli(*data, *model, "task=forecasting", *start, "dataset.own_scale=false")
    assert done.code == 0, done.err
    assert "Starting from the weights" in done.err
    assert "with a new" not in done.err


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_sampler_resumes(archive):
    batches, stored = sampler(), expected(archive)
    batches.load_state_dict(stored["sampler"])
    assert list(batches) == stored["batches"]


@pytest.mark.slow
def test_a_cold_cache_without_numpys_avx512():
    """Those kernels round logarithms differently. The archives were made without them."""
    umath = pytest.importorskip("numpy._core._multiarray_umath")
    found = [name for name in umath.__cpu_dispatch__ if "512" in name or name == "X86_V4"]
    if not any(umath.__cpu_features__[name] for name in found):
        pytest.skip("NumPy uses no AVX-512 here")
    tests = [f"{__file__}::test_a_run_scores_and_resumes", "-p", "no:cacheprovider"]
    environment = harness.subprocess_environment() | {"NPY_DISABLE_CPU_FEATURES": " ".join(found)}
    command = [sys.executable, "-m", "pytest", "-q", "-m", "slow", *tests]
    done = subprocess.run(command, env=environment, cwd=harness.REPOSITORY, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.slow
@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("archive", SWEEPS, ids=lambda archive: archive.stem)
def test_a_half_finished_sweep_ends_as_it_would_have(archive, unpack, cli):
    unpack(archive)
    stored = expected(archive)
    code, out, err = cli(*stored["command"], "hydra.sweep.dir=sweep")
    assert code == 0, err
    logs = "".join(path.read_text() for path in Path().glob("sweep/*/train.log"))
    assert (err.count("done already"), logs.count("Resuming after step")) == (1, 1)
    results = sorted(Path().glob("sweep/*/result.json"))
    assert [path.parent.name for path in results[:2]] == list(stored["test_losses"])[:2]
    losses = [json.loads(path.read_text())["test"]["loss"] for path in results]
    assert losses == pytest.approx(list(stored["test_losses"].values()), rel=1e-4)
    assert len(Path("sweep/report/arms.csv").read_text().splitlines()) == 2
    assert "differ in data" not in out
    # The finished job's memory was measured in another way. It is kept, but is in no mean.
    assert " MB" not in out
    rows = csv.DictReader(Path("sweep/report/runs.csv").read_text().splitlines())
    assert sum(float(row["process_memory_bytes"] or 0) > 0 for row in rows) == 1


def as_a_run_stores(printed):
    """`--cfg job` prints a config before a step is sized and settings are left to the data."""
    config = OmegaConf.to_container(OmegaConf.create(printed), resolve=True)
    # The released rules are spelled out, so that a change to today's rules fails the test.
    sizes = ("batch_size", "max_tokens", "tokens_per_step")
    if all(config["batching"].get(key) is None for key in sizes):
        config["batching"]["tokens_per_step"] = config["dataset"]["suggests"]["tokens_per_step"]
    if config["dataset"]["suggests"].get("min_steps"):
        config["batching"]["tokens_per_step"] = "auto"
        config["trainer"] |= {"epochs": "auto", "patience": None}
        if "min_count" in config["dataset"]["suggests"]:
            config["dataset"]["min_count"] = "auto"
    return config


@pytest.mark.slow
@pytest.mark.parametrize("archive", SWEEPS, ids=lambda archive: archive.stem)
def test_a_released_command_finds_its_job_again(archive):
    """A migration must record each key that is new, and each default that has changed."""
    for choice, released in expected(archive)["defaults"].items():
        # A command that is repeated in its folder keeps the model and strategy with which it began.
        begun = ["model=lstm"] * choice.startswith("dataset=")
        begun += ["batching=bucketed"] * (not choice.startswith(("batching=", "experiment=")))
        today = compose([*begun, choice])
        stored = {"format": 1, "choices": today["choices"], **as_a_run_stores(released)}
        migrate(StoredRun(stored))
        del stored["format"]
        then = repeated._EarlierRun(stored, [choice], stored.pop(KEPT_DEFAULTS))
        again, _ = repeated._Command(today, [choice]).following([then])
        assert flatten(again) == flatten(stored), choice
        assert job_name(again) == job_name(stored), choice
