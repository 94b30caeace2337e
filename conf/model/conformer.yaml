_target_: seqexp.models.conformer.Conformer
hidden_size: ${dataset.suggests.hidden_size}
num_layers: ${dataset.suggests.num_layers}
dropout: ${dataset.suggests.dropout}  # on the output of every module
heads: 4
context: null    # a token attends to those less than this far away; null is all, or 64 if causal
kernel_size: 15  # tokens in the convolution
expansion: 2     # of the feed-forward layers' width
causal: false    # true looks only back, and carries state for windows and streams
