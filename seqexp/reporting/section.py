"""All that a report says about one comparison, whatever the format."""

import re
from collections.abc import Sequence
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
from seqexp.reporting.tuning import draw_tuning
from seqexp.reporting.warnings import stale_note, warnings_of


@dataclass(frozen=True)
class Section:
    comparison: Comparison
    baseline: dict[str, str]
    """The settings of the arm from which differences are taken, if the user named one."""
    suffix: str = ""
    """The ending of its files' names, which tells them from those of other sections."""
    columns: Sequence[str] = ()
    """The main table's columns, if the user chose them."""

    @cached_property
    def data(self) -> list[str]:
        return describe_data(self.comparison)

    @cached_property
    def warnings(self) -> list[str]:
        comparison = self.comparison
        warnings = list(warnings_of(comparison, self.from_simple))
        if len(comparison.arms) > 1 and not baselines(comparison, self.baseline):
            warnings.append("No finished arm here fits the baseline, so there are no differences.")
        elif len(comparison.arms) > 1 and not comparison.jobs[0].ids:
            warnings.append("The runs have no test_outputs.jsonl, so there are no differences.")
        return warnings

    @cached_property
    def differences(self) -> list[Difference]:
        return differences(self.comparison, self.baseline)

    @cached_property
    def from_simple(self) -> list[Difference]:
        return from_simple_baselines(self.comparison)

    @cached_property
    def spreads(self) -> list[Spread]:
        return spreads(self.comparison)

    @cached_property
    def test_sets(self) -> list["Section"]:
        """Where the test split has several sets, a section for each."""
        return [replace(self, comparison=each) for each in self.comparison.test_sets]

    @cached_property
    def figures(self) -> dict[str, list[Drawing]]:
        """The figures, under the part of the page that shows them."""
        drawers = {
            "tuning": draw_tuning,
            "curves": draw_curves,
            "calibration": draw_reliability,
            "lengths": draw_lengths,
        }
        return {
            part: [replace(each, name=each.name + self.suffix) for each in draw(self.comparison)]
            for part, draw in drawers.items()
        }

    @cached_property
    def tables(self) -> dict[str, Table]:
        """Each table under a name that suits a file."""
        comparison = self.comparison
        made = self.summary(brief=False) | {"seeds": tables.each_seed(comparison)}
        for key, table in made.items():
            stale = stale_note(comparison.candidates if key == "selection" else comparison.arms)
            made[key] = replace(table, note=f"{table.note} {stale}".strip())
        return made

    def summary(self, brief: bool) -> dict[str, Table]:
        """The tables of means. For a terminal they are `brief`: no bold, and the main metrics."""
        comparison = self.comparison
        is_cut = brief and len(comparison.arms) > 1
        names = comparison.main_metrics if is_cut else comparison.metrics
        made = {"selection": tables.selection(comparison)} if comparison.selected else {}
        made["main"] = tables.main_table(comparison, self.columns, bold=not brief)
        for ending, section in zip(_endings(comparison), self.test_sets, strict=True):
            made |= {key + ending: t for key, t in section._test_tables(names, brief).items()}
        return made | self._test_tables(names, brief)

    def table_file(self, name: str) -> str:
        return f"table_{name}{self.suffix}.tex"

    def _test_tables(self, names: list[str], brief: bool) -> dict[str, Table]:
        """Where a row is a metric, rates get a separate table, so that a column has one unit."""
        comparison = self.comparison
        made = {}
        if not brief or comparison.folds:
            made["metrics"] = tables.all_metrics(comparison, bold=not brief)
        pooled = [s for s in self.spreads if s.metric in names and not (brief and s.arm.simple)]
        for alike in grouped(pooled, lambda spread: _unit(spread.metric)):
            made["folds" + _unit(alike[0].metric)] = tables.over_folds(comparison, alike)
        for key, every in {"differences": self.differences, "baselines": self.from_simple}.items():
            shown = [difference for difference in every if difference.metric in names]
            for same in grouped(shown, lambda d: _unit((d.restates or d).metric)):
                made[key + _unit(same[0].metric)] = tables.against_baseline(comparison, same)
        return made


def _unit(name: str) -> str:
    return "_percent" if metric(name).rate else ""


def _endings(comparison: Comparison) -> list[str]:
    """The ending of each test set's tables: a number if any name would trouble LaTeX or a disk."""
    names = [each.test_set for each in comparison.test_sets]
    plain = all(re.fullmatch(r"[a-z0-9._-]{1,60}", name) for name in names)
    return [f"_on_{name if plain else number}" for number, name in enumerate(names, 1)]
