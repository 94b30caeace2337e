"""The tables with which a run opens and closes."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from seqexp.data.cache import IN_TRAINING, Data
from seqexp.data.corpus import Corpus
from seqexp.errors import counted
from seqexp.metrics.definitions import show
from seqexp.runs.directory import LABELS


def describe_data(data: Data, notes: Mapping[str, Mapping[str, int]]) -> str:
    sets = {f"test: {name}": corpus for name, corpus in data.test_sets.items()}
    rows = [[split, *_sizes(corpus)] for split, corpus in (data.splits | sets).items()]
    header = ["split", "sequences", "tokens", "shortest", "mean", "longest"]
    sizes = ", ".join(f"{name}: {size:,.8g}" for name, size in data.codec.describe().items())
    lines = [f"Data: {data.title}" + (f" ({sizes})" if sizes else "")]
    if data.is_stand_in:
        lines.append(
            "This is built-in data, not a published corpus. Set dataset.root to use your own files."
        )
    lines += [table(rows, header), *data.codec.explain()]
    if data.codec.label_target is not None:
        lines += [f"  {line}" for line in data.codec.label_target.explain()]
    sentence = "The {} split is {}." if data.is_fold else "The files have no {} split: it is {}."
    lines += [sentence.format(split, origin) for split, origin in data.held_out.items()]
    test = data.splits["test"]
    if IN_TRAINING in test.sequences:
        lines.append(_count_repeats(test.sequences[IN_TRAINING].sum(), len(test)))
    return "\n".join(lines + data.warnings + describe_notes(notes))


def _count_repeats(count: int, total: int) -> str:
    return f"Training has the inputs of {count:,} of the {total:,} test sequences too."


def _sizes(corpus: Corpus) -> list[str]:
    lengths = corpus.lengths
    counts = [f"{len(corpus):,}", f"{corpus.size:,}"]
    return [*counts, f"{lengths.min()}", f"{lengths.mean():.1f}", f"{lengths.max()}"]


def describe_result(result: Mapping[str, Any], data: Data | None = None) -> str:
    sets = {
        name if "test" in name.lower() else f"test: {name}": figures
        for name, figures in result.get("test_sets", {}).items()
    }
    refit = result.get("refit")
    columns = {"valid, before the refit" if refit else "valid": result["valid"], **sets}
    columns["all test sets" if sets else "test"] = result["test"]
    repeats = result.get("repeats")
    if repeats:
        for name, each in (repeats.get("test_sets") or {"test": repeats}).items():
            columns[f"{name}, without repeats"] = each["test"]
    baseline = result.get("baseline")
    if baseline:
        columns[f"{'all' if sets else 'test'}, {baseline['name']}"] = baseline
    rows = [
        [name, *(show(name, column.get(name)) for column in columns.values())]
        for name in result["test"]
        if name not in LABELS
    ]
    lines = [
        "",
        table(rows, ["", *columns]),
        "",
        *([_count_repeats(repeats["sequences"], repeats["of"])] if repeats else []),
        *_describe_baselines(result),
        f"Data: {data.title if data else result['data']}",
        *describe_notes(result["notes"]),
        f"{counted(result['steps'], 'steps')} in {result['train_seconds']:.1f} s, "
        f"{result['tokens_per_second']:,.0f} tokens/s, {result['padding']:.1%} padding. "
        f"The chosen checkpoint is from step {result['best_step']:,}.",
    ]
    if refit:
        lines.append(
            f"The tested model was then trained afresh for as many epochs ({refit['epochs']:.3g}), "
            f"on training and validation data together: {counted(refit['steps'], 'steps')} in "
            f"{refit['train_seconds']:.1f} s. trainer.refit=false tests that checkpoint instead."
        )
    times = ", ".join(
        f"{activity} {seconds:.1f} s" for activity, seconds in result["seconds"].items()
    )
    memory = result["peak_memory_bytes"]
    lines.append(f"Time: {times}." + (f" Peak memory: {memory / 1e6:,.0f} MB." if memory else ""))
    if result.get("skipped_steps"):
        lines.append(
            f"Loss scaling skipped {result['skipped_steps']:,} of the steps, whose gradients "
            f"overflowed. Their {result['skipped_tokens']:,} tokens trained nothing."
        )
    if result["test"].get("joined"):
        lines.append("The lines were joined, so each was scored with those before it as context.")
    every = result["test"].get("reset_every")
    if every:
        lines.append(f"Validation and the test reset the state every {every:,} tokens.")
    return "\n".join(lines + [f"Warning: {warning}" for warning in result.get("warnings", ())])


def _describe_baselines(result: Mapping[str, Any]) -> list[str]:
    """A table of the baselines other than the best one, and the notes on all of them."""
    if result.get("baselines") == []:
        return ["The baselines are left out. `resume=RUN trainer.baselines=auto` fits them."]
    others = [b for b in result.get("baselines", ()) if b["name"] != result["baseline"]["name"]]
    names = [n for n in result["test"] if n != "targets" and any(n in b for b in others)]
    rows = [[b["name"], *(show(name, b.get(name)) for name in names)] for b in others]
    lines = [table(rows, ["other baselines, on test", *names]), ""] if others else []
    notes = result.get("baseline_notes", {})
    return lines + [
        f'Baseline "{name}": {" ".join(sentences)}' for name, sentences in notes.items()
    ]


def table(rows: list[list[str]], header: list[str]) -> str:
    """Names on the left, figures on the right."""
    align = ["left"] + ["right"] * (len(header) - 1)
    return tabulate(rows, header, colalign=align, disable_numparse=True)


def describe_notes(notes: Mapping[str, Mapping[str, int]]) -> list[str]:
    return [
        f"In {'the files' if where == 'files' else where}: "
        + "; ".join(counted(count, what) for what, count in counts.items())
        + "."
        for where, counts in notes.items()
        if counts
    ]
