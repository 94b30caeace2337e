# @package _global_
# How far back gradients reach.
# Every arm has the dataset's suggested tokens_per_step, and runs all its epochs.
defaults:
  - override /batching: stateful

trainer:
  patience: null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      batching.window: 4,8,16,64
      seed: 0,1,2
