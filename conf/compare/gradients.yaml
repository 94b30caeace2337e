# @package _global_
# Exact against truncated gradients. The arms are in gradient/.
defaults:
  - /gradient: whole

hydra:
  sweeper:
    params:
      gradient: whole,exact_16,exact_64,truncated_16,truncated_64
