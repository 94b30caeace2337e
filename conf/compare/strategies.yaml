# @package _global_
# The five strategies. An arm that has no tuned rate takes the dataset's.
optim:
  lr: ${oc.select:dataset.suggests.rates.${strategy:${batching._target_}},${dataset.suggests.lr}}

hydra:
  sweeper:
    params:
      batching: padded,packed,bucketed,chunked,stateful
