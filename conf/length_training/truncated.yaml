# @package _global_
# Truncated backpropagation: sequences as long as the test's, in windows of 64 bytes.
defaults:
  - override /batching: stateful

dataset:
  context: 2048
batching:
  window: 64
  join: false
