"""Strategies, their plans, and the collator. Nothing here knows a model or a task."""
