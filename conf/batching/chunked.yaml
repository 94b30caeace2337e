# A batch of whole sequences, cut along time. State is carried until the batch ends.
_target_: seqexp.batching.chunked.Chunked

# Set one of these three. With none, the dataset's suggested tokens_per_step applies.
batch_size: null       # rows
max_tokens: null       # a limit on rows times padded length
tokens_per_step: null  # a mean of real tokens

window: ${dataset.suggests.window}
carry: true  # false starts every training window afresh; evaluation always carries

# Unused here. They exist so that a sweep over strategies can set them.
join: null
buckets: null
edges: null
pad_to: null
