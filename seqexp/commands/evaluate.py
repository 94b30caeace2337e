"""Score a run's best checkpoint, and print the result as JSON."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from seqexp.errors import SeqexpError, counted
from seqexp.library.trained import Trained
from seqexp.runs.directory import rows_of, to_json, write_rows
from seqexp.runs.summary import describe_notes
from seqexp.training.by_length import by_length_and_position
from seqexp.training.distributed import join_world
from seqexp.training.evaluation import evaluate, evaluate_test
from seqexp.training.repeats import without_repeats
from seqexp.utils.atomic import write_text

log = logging.getLogger(__name__)


def main(options: Namespace) -> int:
    trained = Trained(options.run, options.overrides, options.trust, options.code)
    if options.split == "valid" and trained.before_refit:
        log.warning("The run was refitted on that split, so this scores it from before the refit.")
        trained.task.load_state_dict(trained.before_refit)
    data, task = trained.data(), trained.task
    splits = data.test_sets | data.splits
    if options.split not in splits:
        if "train" not in splits and not data.test_sets:
            raise SeqexpError("New files are scored as a test split. Leave --split out.")
        raise SeqexpError(f"There is no split {options.split}. Choose from: {', '.join(splits)}.")
    corpus = splits[options.split]
    log.info("Scoring %s of %s.", counted(len(corpus), f"{options.split} sequences"), data.title)

    strategy, reset_every = trained.experiment.strategy, trained.experiment.trainer.eval_reset_every
    split = options.split if options.split in data.splits else "test"
    with trained.configured(join_world()) as machine:
        counts = {**data.notes.get(split, {}), **task.inspect_split(data.splits[split], split)}
        for line in describe_notes({"files": data.notes.get("files", {}), split: counts}):
            log.info("%s", line)
        if options.split == "test":
            result = evaluate_test(task, data, strategy, machine, reset_every)
        else:
            result = evaluate(task, corpus, trained.codec, strategy, machine, reset_every)
    if machine.world.leads:
        if options.outputs:
            _write_outputs(options.outputs, result.outputs)
        figures = dict(result.summary)
        if options.by_length:
            figures |= by_length_and_position(task.objective, corpus, result)
        if options.split == "test":
            figures |= without_repeats(task.objective, data, result)
        if result.test_sets:
            figures["test_sets"] = {name: each.summary for name, each in result.test_sets.items()}
        print(to_json(figures))
    result.require_finite(options.split)
    return 0


def _write_outputs(path: Path, columns: dict[str, Any]) -> None:
    if path.suffix.lower() == ".csv":
        from seqexp.reporting.predictions import prediction_sheet

        write_text(path, prediction_sheet(rows_of(columns)))
    else:
        write_rows(path, columns)
