# @package _global_
# The orders of padded batches. An arm that has no tuned rate takes the dataset's.
defaults:
  - override /batching: padded

batching:
  bin_size: 100
optim:
  lr: ${oc.select:dataset.suggests.rates.${batching.order},${dataset.suggests.lr}}

hydra:
  sweeper:
    params:
      batching.order: random,ascending,descending,sortagrad,alternating,fixed
