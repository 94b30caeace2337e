"""seqexp against what users write today. Run `python -m benchmarks` on an idle machine."""
