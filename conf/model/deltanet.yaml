_target_: seqexp.models.deltanet.DeltaNet
suggests: {lr: 0.003}
parameters: null  # a count for the whole model, which then decides hidden_size
hidden_size: ${dataset.suggests.hidden_size}
num_layers: ${dataset.suggests.num_layers}
dropout: ${dataset.suggests.dropout}  # on the output of every layer
heads: 4
kernel_size: 4   # tokens in each layer's convolution
feed_forward: 4  # the feed-forward layer's width, as a multiple of hidden_size; 0 for none
gated: true      # false leaves the decay out, which is plain DeltaNet
negative_eigenvalues: false  # true lets a token reflect the state, as parity needs
