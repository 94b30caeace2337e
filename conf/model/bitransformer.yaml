_target_: seqexp.models.transformer.BiTransformer
suggests: {lr: 0.0015}
parameters: null  # a count for the whole model, which then decides hidden_size
hidden_size: ${dataset.suggests.hidden_size}
num_layers: ${dataset.suggests.num_layers}
dropout: ${dataset.suggests.dropout}  # on the output of every layer
heads: 4
context: null  # a token attends to those less than this far away; null is the whole sequence
