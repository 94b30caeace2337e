"""Small built-in data, used when `dataset.root` is unset."""
