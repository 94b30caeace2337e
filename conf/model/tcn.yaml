_target_: seqexp.models.tcn.TCN
suggests: {lr: 0.003}
parameters: null  # a count for the whole model, which then decides hidden_size
hidden_size: ${dataset.suggests.hidden_size}
num_layers: ${dataset.suggests.num_layers}  # stacks, each with a convolution for every dilation
dropout: ${dataset.suggests.dropout}  # on the output of every convolution
kernel_size: 4   # tokens in each convolution
dilations: [1, 4, 16, 64]  # the distances between those tokens; these see the last 256
feed_forward: 0  # a feed-forward layer's width, as a multiple of hidden_size; 0 for none
