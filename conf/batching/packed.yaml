# Whole sequences in random order, laid end to end so that nothing is computed on padding.
_target_: seqexp.batching.packed.Packed

# Set one of these three. With none, the dataset's suggested tokens_per_step applies.
batch_size: null       # sequences
max_tokens: null       # a limit on real tokens
tokens_per_step: null  # a mean of real tokens

# Unused here. They exist so that a sweep over strategies can set them.
window: null
carry: null
join: null
buckets: null
edges: null
pad_to: null
