import numpy as np

VARIANTS = {"multilabel": ["task=multilabel"]}


def write(folder):
    """The target counts each source's letters, and so is also a number, a class and a set."""
    random = np.random.default_rng(0)
    sources = {" ".join(random.choice(["ab", "c", "dé"], n % 11 + 1)) for n in range(45)}
    rows = [f"{source}\t{source.count('c') % 3}\n" for source in sorted(sources)]
    (folder / "all.tsv").write_text("source\ttarget\n" + "".join(rows), encoding="utf-8")
    return [f"dataset.root={folder / 'all.tsv'}", "dataset.suggests.decoder_size=8"]
