# Whole sequences of similar length.
_target_: seqexp.batching.bucketed.Bucketed

# Set one of these three. With none, the dataset's suggested tokens_per_step applies.
batch_size: null       # rows
max_tokens: null       # a limit on rows times padded length
tokens_per_step: null  # a mean of real tokens

buckets: null   # how many; null is about one for every 8 steps, and 60 at most
edges: optimal  # optimal, equal_count, or a list of greatest lengths

# Unused here. They exist so that a sweep over strategies can set them.
window: null
carry: null
join: null
pad_to: null
