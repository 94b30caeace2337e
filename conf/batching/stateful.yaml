# Persistent lanes. A lane takes its next sequence as soon as its last one ends.
_target_: seqexp.batching.stateful.Stateful

# Set one of these three. With none, the dataset's suggested tokens_per_step applies.
batch_size: null       # rows
max_tokens: null       # a limit on rows times padded length
tokens_per_step: null  # a mean of real tokens

window: ${dataset.suggests.window}
carry: true  # false starts every training window afresh; evaluation always carries
join: true  # join lines of running text, and cut them into one sequence for each lane

# Unused here. They exist so that a sweep over strategies can set them.
buckets: null
edges: null
pad_to: null
