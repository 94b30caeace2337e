"""A regular package, since any installed package named `tests` would hide a namespace package."""
