# @package _global_
# What the experiments of docs/study.md share. Each adds a corpus. Run by itself, one compares the
# five strategies at a single learning rate. The study tunes the rate for each.
defaults:
  - ablate_strategy
  - override /model: lstm

trainer:
  significance: null
  refit: false
  baselines: false
