_target_: seqexp.models.mingru.MinGRU
suggests: {lr: 0.003}
parameters: null  # a count for the whole model, which then decides hidden_size
hidden_size: ${dataset.suggests.hidden_size}
num_layers: ${dataset.suggests.num_layers}
dropout: ${dataset.suggests.dropout}  # on the output of every layer
expand: 2        # the state's size, as a multiple of hidden_size
kernel_size: 4   # tokens in each layer's convolution
feed_forward: 4  # the feed-forward layer's width, as a multiple of hidden_size; 0 for none
