# @package _global_
# Carrying state between training windows, against starting each afresh.
# Every arm has the dataset's suggested tokens_per_step, and runs all its epochs.
defaults:
  - override /batching: stateful

trainer:
  patience: null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      batching.carry: true,false
      seed: 0,1,2
