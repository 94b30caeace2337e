# @package _global_
# The five strategies. Text is not joined, so all arms are scored alike.
# Every arm has the dataset's suggested tokens_per_step, and runs all its epochs.

batching:
  join: false

trainer:
  patience: null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      batching: padded,packed,bucketed,chunked,stateful
      seed: 0,1,2
