# @package _global_
# In so few steps, one wide layer learns much more than two narrow ones.
model:
  num_layers: 1
