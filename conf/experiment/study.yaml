# @package _global_
# What the experiments of docs/choosing-a-strategy.md share. Each adds a corpus, and under
# dataset.suggests.rates the learning rate that validation chose for each arm.
defaults:
  - /compare: strategies
  - override /model: lstm

batching:
  join: false  # so that all arms are scored alike
trainer:
  patience: null
  significance: null
  refit: false
  baselines: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
