"""The time-rescaling check of an event model."""

from pathlib import Path

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.tasks.objective import Scores
from seqexp.utils.pictures import picture
from seqexp.utils.randomness import generator

_POINTS = 400


def rescaled_gaps(corpus: Corpus, scores: Scores) -> np.ndarray:
    """Each event's gap, measured by the integrated intensity. A true model's are Exp(1)."""
    event = corpus.tokens["event"] > 0
    # An event is put at random within its tick, or a coarse clock would show as steps.
    share = np.exp(np.minimum(scores["log_mass"] - scores["log_survival"], 0)) * event
    within = -np.log1p(-share * generator(0, 0, "rescaling").random(len(event)))
    # The time after a sequence's last event is carried into the next sequence's first gap.
    # Leaving it out would leave out long gaps most, and make a true model look wrong.
    elapsed = np.cumsum(np.minimum(within - scores["log_survival"], 1e3))
    return np.diff(elapsed[event], prepend=0)


def draw_rescaling(corpus: Corpus, scores: Scores, poisson: Scores, path: Path) -> None:
    count = int(corpus.tokens["event"].sum())
    shares = (np.arange(count) + 0.5) / count
    even = np.linspace(0, 1, _POINTS)
    expected = -np.log1p(-shares)
    by_value = np.unique(expected.searchsorted(even * expected[-1]))
    by_share = np.unique((even * (count - 1)).astype(int))
    models = [("Poisson", poisson, "0.6"), ("model", scores, "C0")]
    with picture(path, (10, 4.6), dpi=110) as figure:
        quantiles, errors = figure.subplots(1, 2)
        for name, model_scores, colour in models:
            gaps = np.sort(rescaled_gaps(corpus, model_scores))
            error = -np.expm1(-gaps) - shares
            label = f"{name} (KS distance {np.abs(error).max() + 0.5 / count:.3f})"
            quantiles.plot(expected[by_value], gaps[by_value], ".", c=colour, label=label, ms=4)
            errors.plot(shares[by_share], error[by_share], color=colour)

        top = 1.05 * expected[-1]
        band = 1.358 / np.sqrt(count)
        quantiles.axline((0, 0), slope=1, color="black", linewidth=0.8)
        quantiles.set(xlim=(0, top), ylim=(0, 1.5 * top), title="Q-Q plot")
        quantiles.set(xlabel="quantile of Exp(1)", ylabel="rescaled gap")
        quantiles.legend(loc="lower right")
        errors.axhspan(-band, band, color="C2", alpha=0.2, label="95% band for a true model")
        errors.set(xlim=(0, 1), title="Kolmogorov-Smirnov plot", xlabel="share of gaps")
        errors.set_ylabel("Exp(1)'s distribution function, less that share")
        errors.legend()
        figure.suptitle(f"Time rescaling of {count:,} test events")
