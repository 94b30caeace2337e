"""Metrics, and the statistics behind them. Nothing here needs a model or PyTorch."""
