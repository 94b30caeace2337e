"""Trivial models, which heads show beside the trained one."""
