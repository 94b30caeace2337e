# @package _global_
# Backpropagation through whole sequences at once.
defaults:
  - override /batching: packed

optim:
  lr: ${oc.select:dataset.suggests.rates.packed,${dataset.suggests.lr}}
