# @package _global_
# The gradient of whole sequences, recomputed in windows of 64 tokens.
defaults:
  - whole

trainer:
  recompute_window: 64
