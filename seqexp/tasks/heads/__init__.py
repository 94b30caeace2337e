"""Heads: from a backbone's output to a loss, with metrics, baselines, predictions and pictures."""
