# @package _global_
# Shuffled pieces of 64 bytes, each from fresh state.
defaults:
  - override /batching: padded

dataset:
  context: 64
