"""A regular package, so that it hides the top-level `tests` that a dependency installs."""
