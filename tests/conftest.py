import logging
import os
from pathlib import Path

import pytest
import torch

from seqexp.training.experiment import Experiment
from tests import harness


@pytest.fixture(scope="session", autouse=True)
def scratch(tmp_path_factory):
    """A cache of the suite's own, and one thread: the models are too small to gain from more."""
    harness.SCRATCH = tmp_path_factory.mktemp("shared")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQEXP_CACHE", str(harness.SCRATCH / "cache"))
        patch.setenv("OMP_NUM_THREADS", "1")
        torch.set_num_threads(1)
        yield harness.SCRATCH


@pytest.fixture(autouse=True)
def plain_logging():
    """Undo the command line's logging set-up, so that `caplog` sees every test's messages."""
    logger = logging.getLogger("seqexp")
    logger.handlers.clear()
    logger.propagate = True
    logger.setLevel(logging.INFO)


@pytest.fixture
def without_pictures(monkeypatch):
    """They take most of a tiny run's time. The coverage contract draws them all."""
    build = Experiment.build_task

    def build_task(self, *arguments):
        task = build(self, *arguments)
        task.draw_pictures = lambda *_: None
        return task

    monkeypatch.setattr(Experiment, "build_task", build_task)
    monkeypatch.setattr("seqexp.reporting.section.Section.figures", {})


@pytest.fixture
def real_data():
    """The folder of real corpora that SEQEXP_DATA names."""
    folder = os.environ.get("SEQEXP_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SEQEXP_DATA names no folder of real corpora")
    return Path(folder)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, from `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        from seqexp.commands.main import main

        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return harness.Outcome(stop.value.code, *capsys.readouterr())

    return run


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail if no GPU test has passed")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


def pytest_sessionfinish(session):
    """Without a device every GPU test skips, and the session would seem to have passed."""
    config = session.config
    if not config.getoption("--require-gpu") or hasattr(config, "workerinput"):
        return
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if not any("gpu" in report.keywords for report in terminal.stats.get("passed", [])):
        terminal.write_line("\nNo GPU test has passed, which --require-gpu asks for.", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
