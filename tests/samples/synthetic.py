VARIANTS = {"recall": ["dataset.kind=recall"]}


def write(folder):
    sizes = {"train": 22, "valid": 7, "test": 6}
    counts = [f"dataset.{split}_sequences={size}" for split, size in sizes.items()]
    lengths = ["dataset.train_lengths=[6,12]", "dataset.test_lengths=[10,16]"]
    return ["dataset.items=2", "dataset.symbols=3", *lengths, *counts]
