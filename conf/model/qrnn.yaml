_target_: seqexp.models.qrnn.QRNN
parameters: null  # a count for the whole model, which then decides hidden_size
hidden_size: ${dataset.suggests.hidden_size}
num_layers: ${dataset.suggests.num_layers}
dropout: ${dataset.suggests.dropout}  # on the output of every layer
width: 2      # tokens in each layer's convolution
zoneout: 0.1  # the chance that a unit keeps its cell at a token
