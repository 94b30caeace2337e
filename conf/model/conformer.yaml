# @package _global_
defaults:
  - override /suggested: ${dataset}_conformer

model:
  _target_: seqexp.models.conformer.Conformer
  suggests: {lr: 0.003}
  parameters: null  # a count for the whole model, which then decides hidden_size
  hidden_size: ${dataset.suggests.hidden_size}
  num_layers: ${dataset.suggests.num_layers}
  dropout: ${dataset.suggests.dropout}  # on the output of every module
  heads: 4
  # A token attends to those less than this far away; null is all, or 64 if causal.
  context: ${oc.select:dataset.suggests.context,null}
  kernel_size: ${oc.select:dataset.suggests.kernel_size,15}  # tokens in the convolution
  expansion: 2   # of the feed-forward layers' width
  causal: false  # true looks only back, and carries state for windows and streams
