"""Recurrences with backward passes of their own, where PyTorch has no fast or deterministic one."""
