"""The trainer, its step, evaluation and prediction."""
