_target_: seqexp.models.hybrid.Hybrid
suggests: {lr: 0.002}
parameters: null  # a count for the whole model, which then decides hidden_size
hidden_size: ${dataset.suggests.hidden_size}
num_layers: null  # null is one for each mixer; with more, the list is repeated
dropout: ${dataset.suggests.dropout}  # on the output of every layer
mixers: [deltanet, attention]  # mingru, mamba2, deltanet, attention, or your own module.Class
feed_forward: 4  # the feed-forward layer's width, as a multiple of hidden_size; 0 for none

# Each mixer takes those of these keys that its own model has.
heads: 4
context: 256  # tokens to which attention looks back; null for all
state_size: 64
expand: 2
kernel_size: 4
gated: true
negative_eigenvalues: false
