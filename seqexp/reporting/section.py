"""All that a report says about one comparison, whatever the format."""

from dataclasses import dataclass
from functools import cached_property

from seqexp.reporting import tables
from seqexp.reporting.cautions import cautions, describe_data
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.differences import Difference, baselines, differences
from seqexp.reporting.lengths import draw_lengths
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

    def leading(self) -> list[Difference]:
        return [d for d in self.differences if d.metric == self.comparison.monitor]

    def tables(self, brief: bool = False) -> dict[str, Table]:
        """The brief form leaves out each seed, and all metrics but the monitored one."""
        comparison = self.comparison
        made = {"selection": tables.selection(comparison)} if comparison.selected else {}
        made["overview"] = tables.overview(comparison)
        for section in (*self.test_sets, self):
            own = section.comparison
            if shown := section.leading() if brief else section.differences:
                made[section.key("differences")] = tables.against_baseline(own, shown)
            if not brief:
                made[section.key("quality")] = tables.quality(own)
        return made if brief else made | {"seeds": tables.each_seed(comparison)}

    def key(self, kind: str) -> str:
        """The name under which `tables` gives this test set's table of a kind."""
        return f"{kind} {self.comparison.test_set}".strip()
