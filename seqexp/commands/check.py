"""Hold a backbone, a task and a reader to the promises, and say which broke and by how much."""

from argparse import Namespace

from tabulate import tabulate

from seqexp.checks.backbone import check_backbone
from seqexp.checks.reader import check_reader
from seqexp.checks.task import check_task, window_of
from seqexp.config.assembly import assemble
from seqexp.config.components import is_built_in
from seqexp.data.cache import prepare
from seqexp.training.evaluation import view
from seqexp.training.quick_check import task_and_backbones
from seqexp.utils.console import FAILED

_SEQUENCES = 12


def main(options: Namespace) -> int:
    config = options.config
    experiment = assemble(config)
    data = prepare(experiment.reader)
    sample = data.splits["train"].head(_SEQUENCES)
    size = next(iter(task_and_backbones(experiment, data.codec)[1].values()), 1)
    strategy, objective = experiment.strategy, experiment.task.objective
    seen = (view(corpus, data.codec, strategy, objective) for corpus in data.splits.values())
    longest = max(int(corpus.lengths.max()) for corpus in seen)
    checks = {
        "model": check_backbone(
            experiment.backbone, window_of(experiment), size, longest, strategy.windowed
        ),
        "task": check_task(experiment, data.codec, sample),
        "dataset": check_reader(experiment.reader, data),
    }

    def part_of(group: str) -> str:
        target = config[group]["_target_"]
        return f"{group}={config['choices'][group] if is_built_in(target) else target}"

    findings = [(part_of(group), finding) for group in checks for finding in checks[group]]
    rows = []
    for part, f in findings:
        verdict = "ok" if f.holds else "BROKEN" if f.needed else "unused"
        rows.append([verdict, part, f.promise, f.claim, f"{f.gap:.1e}", f"{f.tolerance:.0e}"])
    print(tabulate(rows, ["", "part", "promise", "claim", "gap", "allowed"], disable_numparse=True))
    for part, finding in findings:
        if finding.cause:
            print(f'\n"{finding.claim}" fails for {part}. {finding.cause}')
    broken = sum(finding.needed and not finding.holds for _, finding in findings)
    if broken:
        print(f"\n{broken} of {len(rows)} checks failed.")
        return FAILED
    print(f"\nAll {sum(finding.needed for _, finding in findings)} checks hold.")
    return 0
