"""All that a report says about one comparison, whatever the format."""

from dataclasses import dataclass
from functools import cached_property

from seqexp.reporting import tables
from seqexp.reporting.cautions import cautions, describe_data
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.curves import draw_pooled_calibration
from seqexp.reporting.differences import Difference, baselines, differences, from_simple_baselines
from seqexp.reporting.lengths import draw_lengths
from seqexp.reporting.spread import Spread, spreads
from seqexp.reporting.tables import Table


@dataclass(frozen=True)
class Section:
    comparison: Comparison
    data: list[str]
    cautions: list[str]
    differences: list[Difference]
    test_sets: list["Section"]
    """Where there are several, what differs between them."""

    @classmethod
    def of(cls, comparison: Comparison, baseline: dict[str, str]) -> "Section":
        warnings = list(cautions(comparison))
        if len(comparison.arms) > 1 and not baselines(comparison, baseline):
            warnings.append("No finished arm here fits the baseline, so there are no differences.")
        elif len(comparison.arms) > 1 and not comparison.jobs[0].ids:
            warnings.append("The runs have no test_outputs.jsonl, so there are no differences.")
        data, sets = describe_data(comparison), comparison.test_sets
        if sets:
            sizes = (f"{s.test_set} ({s.jobs[0].result.splits['test'].sequences:,})" for s in sets)
            data.append(f"The test sets are {', '.join(sizes)}.")
        each = [cls(own, [], [], differences(own, baseline), []) for own in sets]
        return cls(comparison, data, warnings, differences(comparison, baseline), each)

    @cached_property
    def length_curves(self) -> dict[str, str]:
        """SVG pictures by name."""
        return dict(draw_lengths(self.comparison))

    @cached_property
    def calibration(self) -> str | None:
        """An SVG of all folds together. A single run has its own among its pictures."""
        return draw_pooled_calibration(self.comparison.arms) if self.comparison.folds else None

    @cached_property
    def spreads(self) -> list[Spread]:
        return spreads(self.comparison)

    @cached_property
    def compared(self) -> dict[str, list[Difference]]:
        """The differences between arms, and from the simple baselines, by their table's name."""
        simple = from_simple_baselines(self.comparison)
        return {self.key("differences"): self.differences, self.key("baselines"): simple}

    def tables(self, brief: bool = False) -> dict[str, Table]:
        """The brief form leaves out each seed. Of several arms it compares only the monitored
        metric."""
        comparison = self.comparison
        names = [comparison.monitor] if brief and len(comparison.arms) > 1 else comparison.metrics
        made = {"selection": tables.selection(comparison)} if comparison.selected else {}
        made["overview"] = tables.overview(comparison)
        for section in (*self.test_sets, self):
            own = section.comparison
            if not brief or own.folds:
                made[section.key("quality")] = tables.quality(own)
            if spread := [s for s in section.spreads if s.metric in names]:
                of_arms = [s for s in spread if not (brief and s.arm.simple)]
                made["folds"] = tables.over_folds(own, of_arms)
            for key, every in section.compared.items():
                if shown := [difference for difference in every if difference.metric in names]:
                    made[key] = tables.against_baseline(own, shown)
        return made if brief else made | {"seeds": tables.each_seed(comparison)}

    def key(self, kind: str) -> str:
        """The name under which `tables` gives this test set's table of a kind."""
        return f"{kind} {self.comparison.test_set}".strip()
