"""Simple models, which a run shows beside the trained one."""
