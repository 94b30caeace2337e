# @package _global_
# With a convolution, some seeds do not generalise to long strings.
model:
  kernel_size: 1
