# @package _global_
# Full attention, which in the test reaches further back than fresh training ever did.
model:
  context: null
