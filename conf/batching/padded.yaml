# Whole sequences in random order.
_target_: seqexp.batching.padded.Padded

# Set one of these three. With none, the dataset's suggested tokens_per_step applies.
batch_size: null       # rows
max_tokens: null       # a limit on rows times padded length
tokens_per_step: null  # a mean of real tokens

pad_to: null  # a fixed length; null pads to the longest in the step

# Unused here. They exist so that a sweep over strategies can set them.
window: null
carry: null
join: null
buckets: null
edges: null
