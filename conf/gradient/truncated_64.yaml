# @package _global_
# Truncated backpropagation, in windows of 64 tokens.
defaults:
  - override /batching: stateful

batching:
  window: 64
optim:
  lr: ${oc.select:dataset.suggests.rates.truncated_64,${dataset.suggests.lr}}
