"""Compare batching strategies on some data, without training."""

import re
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from seqexp.batching.mixture import Drawn
from seqexp.batching.statistics import measure
from seqexp.config.assembly import assemble, assemble_reader, assemble_strategy, auto_budget
from seqexp.config.compose import compose
from seqexp.config.hooks import source_weights
from seqexp.config.tasks import assemble_task
from seqexp.data.cache import Data, prepare
from seqexp.errors import SeqexpError
from seqexp.reporting.formats import printable, wrapped
from seqexp.reporting.keys import STRATEGIES
from seqexp.reporting.layout import Layout, draw_layouts
from seqexp.runs.checkpoints import Checkpoints
from seqexp.runs.summary import describe_data, table
from seqexp.tasks.objective import TokenObjective
from seqexp.training.device import configured
from seqexp.training.distributed import World
from seqexp.training.evaluation import presented
from seqexp.training.experiment import Experiment
from seqexp.training.fine_tuning import freeze
from seqexp.training.journal import Journal
from seqexp.training.planner import Planner, make_planner
from seqexp.training.preflight import machine_for
from seqexp.training.trainer import Trainer

_HEADER = [
    "batching",
    "steps",
    "tokens/step",
    "padding",
    "largest batch",
    "shapes",
    "repeated mates",
]
_KEY = (
    "These are for one epoch. The largest batch is rows x padded length, and a packed one is one "
    "row. Repeated mates: of the pairs of sequences that share a step, those that do so again in "
    "the next epoch."
)


def main(options: Namespace) -> int:
    overrides = options.overrides
    chosen = [o.removeprefix("batching=") for o in overrides if o.startswith("batching=")]
    rest = [o for o in overrides if not o.startswith("batching=")]
    names = chosen[-1].split(",") if chosen else STRATEGIES
    configs = {name: compose([*rest, f"batching={name}"], options.config_dir) for name in names}
    config = configs[names[0]]
    objective = assemble_task(config).objective
    reader = assemble_reader(config)
    weights, data = source_weights(config["dataset"], reader), prepare(reader)
    train = data.splits["train"]

    per_token = issubclass(objective, TokenObjective)
    layouts, remarks = [], []
    budget, lengths = auto_budget(config), train.lengths
    for name in names:
        try:
            strategy = budget.strategy(assemble_strategy(configs[name]), lengths, per_token)
            if misfit := strategy.misfit(lengths):
                raise SeqexpError(f"Training sequence {train.name(misfit[0])} {misfit[1]}.")
            planner = make_planner(strategy, config["seed"], weights, data, objective)
            layouts.append(_lay_out(name, planner))
            if config["trainer"]["memory"] or config["trainer"]["recompute_window"]:
                remarks.append(f"batching={name}: {_division(assemble(configs[name]), data)}")
        except SeqexpError as error:
            remarks.append(f"batching={name} is refused. {error}")
    if not layouts:
        raise SeqexpError(remarks[0])
    if any(layout.joined for layout in layouts):
        remarks.append("Joined text runs on across lines; batching.join=false keeps lines apart.")

    dataset = config["choices"]["dataset"]
    out = options.out or Path("outputs") / ("plan-" + re.sub(r"\W+", "_", dataset) + ".png")
    title = printable(f"dataset={dataset}, {data.title}")
    draw_layouts(title, lengths, layouts, out)
    figures = table([_row(layout) for layout in layouts], _HEADER)
    notes = "\n".join([*map(wrapped, [_KEY, *remarks]), f"The picture is {printable(out)}"])
    print(describe_data(data, data.notes), figures, notes, sep="\n\n")
    return 0


def _lay_out(name: str, planner: Planner) -> Layout:
    (corpus, first), (_, second) = planner.plan(0), planner.plan(1)
    figures = measure(first, second)
    if isinstance(corpus, Drawn):  # The next epoch has other sequences.
        figures = replace(figures, repeated_mates=None)
    return Layout(name, first, figures, planner.joined)


def _division(experiment: Experiment, data: Data) -> str:
    """How a run would divide its steps. This takes trial steps with the model."""
    task = experiment.build_task(data.codec)
    data = presented(data, task.objective)
    experiment = experiment.sized(data.splits["train"].lengths)
    with configured(experiment.trainer, World()) as machine:
        freeze(task.to(machine.device), experiment.freeze)
        machine = machine_for(experiment, data, task, machine)
        nowhere = Checkpoints(Path()), Journal(None, 1, None)
        step = Trainer(experiment, data, task, machine, *nowhere).begin_epoch()
    return step.loader.division.describe(step.plan)


def _row(layout: Layout) -> list[str]:
    figures = layout.statistics
    rows, width = figures.largest
    return [
        f"{layout.name} (joined text)" if layout.joined else layout.name,
        f"{figures.steps:,}",
        f"{figures.tokens_per_step:,.0f}",
        f"{figures.padding:.1%}",
        f"{rows:,} x {width:,} = {rows * width:,}",
        f"{figures.shapes:,}",
        "-" if figures.repeated_mates is None else f"{figures.repeated_mates:.1%}",
    ]
