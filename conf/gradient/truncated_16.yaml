# @package _global_
# Truncated backpropagation, in windows of 16 tokens.
defaults:
  - override /batching: stateful

batching:
  window: 16
optim:
  lr: ${oc.select:dataset.suggests.rates.truncated_16,${dataset.suggests.lr}}
