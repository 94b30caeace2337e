"""All that a report says about one comparison, whatever the format."""

from dataclasses import dataclass

from seqexp.reporting import tables
from seqexp.reporting.cautions import cautions, describe_data
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.differences import Difference, baselines, differences
from seqexp.reporting.tables import Table


@dataclass(frozen=True)
class Section:
    comparison: Comparison
    data: list[str]
    cautions: list[str]
    differences: list[Difference]

    @classmethod
    def of(cls, comparison: Comparison, baseline: dict[str, str]) -> "Section":
        warnings = list(cautions(comparison))
        if len(comparison.arms) > 1 and not baselines(comparison, baseline):
            warnings.append("No finished arm here fits the baseline, so there are no differences.")
        elif len(comparison.arms) > 1 and not comparison.jobs[0].ids:
            warnings.append("The runs have no test_outputs.jsonl, so there are no differences.")
        return cls(
            comparison, describe_data(comparison), warnings, differences(comparison, baseline)
        )

    def leading(self) -> list[Difference]:
        return [d for d in self.differences if d.metric == self.comparison.monitor]

    def tables(self, brief: bool = False) -> dict[str, Table]:
        """The brief form leaves out each seed, and all metrics but the monitored one."""
        comparison, shown = self.comparison, self.leading() if brief else self.differences
        made = {"selection": tables.selection(comparison)} if comparison.selected else {}
        made["overview"] = tables.overview(comparison)
        if shown:
            made["differences"] = tables.against_baseline(comparison, shown)
        if not brief:
            made |= {"quality": tables.quality(comparison), "seeds": tables.each_seed(comparison)}
        return made
