"""Destinations for a run's metrics, beside its own `metrics.jsonl`."""
