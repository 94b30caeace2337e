_target_: seqexp.models.cnn.CNN
# Under so large an eps a word's vector moves by its gradient, and rare words are not memorised.
suggests: {lr: 0.01, eps: 1e-3, min_steps: 1000, word_dropout: 0.02}
parameters: null  # a count for the whole model, which then decides hidden_size
hidden_size: ${oc.select:dataset.suggests.filters,${dataset.suggests.hidden_size}}
num_layers: ${dataset.suggests.num_layers}
dropout: 0.5     # between layers; the dropout of word embeddings follows it
kernel_size: 3   # tokens in each convolution
# The size of a second vector for each word, which is summed and not convolved; 0 for none.
bag_size: ${oc.select:dataset.suggests.bag_of_words,0}
