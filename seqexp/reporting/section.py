"""All that a report says about one comparison, whatever the format."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from seqexp.metrics.definitions import metric
from seqexp.reporting import tables
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.curves import draw_curves
from seqexp.reporting.description import describe_data
from seqexp.reporting.differences import Difference, baselines, differences, from_simple_baselines
from seqexp.reporting.figures import Drawing
from seqexp.reporting.keys import grouped
from seqexp.reporting.lengths import draw_lengths
from seqexp.reporting.reliability import draw_reliability
from seqexp.reporting.spread import Spread, spreads
from seqexp.reporting.tables import Table
from seqexp.reporting.warnings import stale_note, warnings_of


@dataclass(frozen=True)
class Section:
    comparison: Comparison
    data: list[str]
    warnings: list[str]
    differences: list[Difference]
    from_simple: list[Difference]
    """The arms' differences from the simple baselines."""
    test_sets: list["Section"]
    """Where the test split has several sets, a section with the differences on each."""
    suffix: str = ""
    """Of its files' names, to tell them from those of the report's other sections."""

    @classmethod
    def of(cls, comparison: Comparison, baseline: dict[str, str], suffix: str = "") -> "Section":
        simple = from_simple_baselines(comparison)
        warnings = list(warnings_of(comparison, simple))
        if len(comparison.arms) > 1 and not baselines(comparison, baseline):
            warnings.append("No finished arm here fits the baseline, so there are no differences.")
        elif len(comparison.arms) > 1 and not comparison.jobs[0].ids:
            warnings.append("The runs have no test_outputs.jsonl, so there are no differences.")
        data, sets = describe_data(comparison), comparison.test_sets
        if sets:
            sizes = (f"{s.test_set} ({s.jobs[0].result.splits['test'].sequences:,})" for s in sets)
            data.append(f"The test sets are {', '.join(sizes)}.")
        each = [
            cls(own, [], [], differences(own, baseline), from_simple_baselines(own), [])
            for own in sets
        ]
        return cls(
            comparison, data, warnings, differences(comparison, baseline), simple, each, suffix
        )

    @cached_property
    def figures(self) -> dict[str, list[Drawing]]:
        """By the part of the page that shows them."""
        drawers = {"curves": draw_curves, "calibration": draw_reliability, "lengths": draw_lengths}
        return {
            kind: [replace(own, name=own.name + self.suffix) for own in draw(self.comparison)]
            for kind, draw in drawers.items()
        }

    @cached_property
    def spreads(self) -> list[Spread]:
        return spreads(self.comparison)

    def tables(self, brief: bool = False) -> dict[str, Table]:
        """Each table under a name that suits a file.

        The brief form is for a terminal. It leaves out the table of each seed, compares several
        arms only in the main metrics, and leaves stale gradients to the warnings that follow it.
        """
        comparison = self.comparison
        few = brief and len(comparison.arms) > 1
        names = comparison.main_metrics if few else comparison.metrics
        made = {"selection": tables.selection(comparison)} if comparison.selected else {}
        made["main"] = tables.main_table(comparison)
        for ending, section in zip(_endings(comparison), self.test_sets, strict=True):
            made |= {key + ending: own for key, own in section._test_tables(names, brief).items()}
        made |= self._test_tables(names, brief)
        if brief:
            return made
        made["seeds"] = tables.each_seed(comparison)
        for key, table in made.items():
            stale = stale_note(comparison.candidates if key == "selection" else comparison.arms)
            made[key] = replace(table, note=f"{table.note} {stale}".strip())
        return made

    def table_file(self, name: str) -> str:
        return f"table_{name}{self.suffix}.tex"

    def _test_tables(self, names: list[str], brief: bool) -> dict[str, Table]:
        """Where a row is a metric, rates get a table of their own, so that each column has one
        unit and one precision."""
        comparison, made = self.comparison, {}
        if not brief or comparison.folds:
            made["metrics"] = tables.all_metrics(comparison)
        pooled = [s for s in self.spreads if s.metric in names and not (brief and s.arm.simple)]
        for alike in grouped(pooled, lambda spread: _unit(spread.metric)):
            made["folds" + _unit(alike[0].metric)] = tables.over_folds(comparison, alike)
        for key, every in {"differences": self.differences, "baselines": self.from_simple}.items():
            shown = [difference for difference in every if difference.metric in names]
            for same in grouped(shown, lambda difference: _unit(difference.metric)):
                made[key + _unit(same[0].metric)] = tables.against_baseline(comparison, same)
        return made


def _unit(name: str) -> str:
    return "_percent" if metric(name).rate else ""


def _endings(comparison: Comparison) -> list[str]:
    """Of each test set's tables. The sets are numbered if a name would trouble LaTeX or a disk."""
    names = [own.test_set for own in comparison.test_sets]
    plain = all(re.fullmatch(r"[a-z0-9._-]{1,60}", name) for name in names)
    return [f"_on_{name if plain else number}" for number, name in enumerate(names, 1)]
