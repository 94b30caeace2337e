import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import kstest

from seqexp.data.readers.events.stand_in import Process, simulate
from seqexp.data.readers.hawkes import Hawkes

PROCESS = Process(base_rate=0.5, branching=0.6, decay=2.0, end=10.0)


def test_the_loss_agrees_with_the_integrated_intensity():
    times = np.array([0.5, 0.7, 4.0, 9.9])

    def intensity(t):
        return 0.5 + 0.6 * 2 * np.exp(-2 * (t - times[times < t])).sum()

    expected = quad(intensity, 0, 10, points=times)[0] - sum(np.log(intensity(t)) for t in times)
    assert PROCESS.time_loss(times) == pytest.approx(expected)


def test_simulated_events_rescale_to_a_unit_poisson_process():
    rescaled, before = [], 0.0
    for record in simulate(PROCESS, {"train": 500}):
        times = record.data.times
        ages = (np.append(times, 10)[:, None] - times).clip(0)
        integral = 0.5 * np.append(times, 10) + 0.6 * (1 - np.exp(-2 * ages)).sum(axis=1)
        rescaled += (before + integral[:-1]).tolist()
        before += integral[-1]
    assert kstest(np.diff(rescaled), "expon").pvalue > 0.01


def test_the_marks_loss_is_their_entropy():
    marks, loss = Process(marks=3).draw_marks(20_000, iter(np.random.default_rng(0).random(40_000)))
    same = 0.6 + 0.4 / 3
    assert np.mean(np.array(marks[2:]) == marks[:-2]) == pytest.approx(same, abs=0.01)
    entropy = -same * np.log(same) - (1 - same) * np.log(0.4 / 3)
    assert loss / len(marks) == pytest.approx(entropy, abs=0.02)


def test_files_get_the_true_loss_of_the_configured_process(tmp_path):
    (tmp_path / "t.txt").write_text("0.5 0.7\n\n")
    reader = Hawkes(root=str(tmp_path), base_rate=0.5, branching=0.6, decay=2.0, end=10.0)
    losses = [record.data.true_loss for record in reader.records()]
    assert losses == [PROCESS.time_loss(np.array([0.5, 0.7])), 5.0]
