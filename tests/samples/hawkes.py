def write(folder):
    sizes = {"train": 22, "valid": 7, "test": 6}
    counts = [f"dataset.{split}_sequences={size}" for split, size in sizes.items()]
    return ["dataset.end=8", "dataset.base_rate=0.3", "dataset.branching=0.5", *counts]
