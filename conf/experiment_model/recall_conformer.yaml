# @package _global_
model:
  causal: true
