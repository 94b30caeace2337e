# @package _global_
# The tutorial's gates have one bias, which starts at zero. PyTorch's have two.
init_zero: ["backbone.*.bias_*"]
freeze: ["backbone.*.bias_hh_*"]
