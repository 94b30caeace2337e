# @package _global_
# The same pieces in the same steps, but nine in ten start from another piece's final state.
defaults:
  - override /batching: padded

dataset:
  context: 64
trainer:
  state_passing: 0.9
