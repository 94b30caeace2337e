# @package _global_
# Badges on Stack Overflow (Du et al., 2016). Give the folder of RMTPP pairs as dataset.root.
defaults:
  - override /dataset: events
  - override /task: lognormal
  - override /batching: bucketed

dataset:
  root: ???
  fold: 1
trainer:
  refit: false
