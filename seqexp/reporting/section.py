"""All that a report says about one comparison, whatever the format."""

from dataclasses import dataclass, replace
from functools import cached_property

from seqexp.metrics import metric
from seqexp.reporting import tables
from seqexp.reporting.cautions import cautions, describe_data, stale_note
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.curves import draw_curves
from seqexp.reporting.differences import Difference, baselines, differences, from_simple_baselines
from seqexp.reporting.figures import Drawing
from seqexp.reporting.keys import grouped
from seqexp.reporting.lengths import draw_lengths
from seqexp.reporting.reliability import draw_reliability
from seqexp.reporting.spread import Spread, spreads
from seqexp.reporting.tables import Table


@dataclass(frozen=True)
class Section:
    comparison: Comparison
    data: list[str]
    cautions: list[str]
    differences: list[Difference]
    from_simple: list[Difference]
    test_sets: list["Section"]
    """Where there are several, what differs between them."""
    suffix: str = ""
    """Of its figures' names, to tell them from those of the report's other sections."""

    @classmethod
    def of(cls, comparison: Comparison, baseline: dict[str, str], suffix: str = "") -> "Section":
        simple = from_simple_baselines(comparison)
        warnings = list(cautions(comparison, simple))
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

    @cached_property
    def compared(self) -> dict[str, list[Difference]]:
        """The differences between arms, and from the simple baselines, by their table's name."""
        return {self.key("differences"): self.differences, self.key("baselines"): self.from_simple}

    def tables(self, brief: bool = False) -> dict[str, Table]:
        """The brief form leaves out each seed. Of several arms it compares only the monitored
        metric, and it leaves stale gradients to the warning that follows it.

        Where a row is a metric, the rates get a table of their own, so that each column has one
        unit and one precision.
        """
        comparison = self.comparison
        names = [comparison.monitor] if brief and len(comparison.arms) > 1 else comparison.metrics
        made = {"selection": tables.selection(comparison)} if comparison.selected else {}
        made["overview"] = tables.overview(comparison)
        for section in (*self.test_sets, self):
            own = section.comparison
            if not brief or own.folds:
                made[section.key("quality")] = tables.quality(own)
            spread = [
                s for s in section.spreads if s.metric in names and not (brief and s.arm.simple)
            ]
            for alike in grouped(spread, lambda s: metric(s.metric).rate):
                made[f"folds {alike[0].metric}"] = tables.over_folds(own, alike)
            for key, every in section.compared.items():
                shown = [difference for difference in every if difference.metric in names]
                for same in grouped(shown, lambda d: metric(d.metric).rate):
                    made[f"{key} {same[0].metric}"] = tables.against_baseline(own, same)
        if brief:
            return made
        made["seeds"] = tables.each_seed(comparison)
        for key, table in made.items():
            stale = stale_note(comparison.candidates if key == "selection" else comparison.arms)
            made[key] = replace(table, note=f"{table.note} {stale}".strip())
        return made

    def key(self, kind: str) -> str:
        """The name under which `compared` gives this test set's differences of a kind."""
        return f"{kind} {self.comparison.test_set}".strip()
