# @package _global_
# From one bucket, which is plain padding, to many.
# Every arm has the dataset's suggested tokens_per_step, and runs all its epochs.
defaults:
  - override /batching: bucketed

trainer:
  patience: null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      batching.buckets: 1,4,16,64
      seed: 0,1,2
