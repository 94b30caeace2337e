# Whole sequences in random order.
_target_: seqexp.batching.padded.Padded

# Set one of these three. With none, the dataset's suggested tokens_per_step applies.
batch_size: null       # rows
max_tokens: null       # a limit on rows times padded length
tokens_per_step: null  # a mean of real tokens

pad_to: null  # a fixed length; null pads to the longest in the step

order: random   # or ascending, descending, sortagrad, alternating, fixed
bin_size: 1000  # the sequences in a bin of order=alternating
cost: linear    # quadratic counts n tokens as n + n * n / quadratic_length
quadratic_length: 1000
start_size: null   # a batch-size ramp starts with this share of a step's rows
ramp_epochs: 0.25  # how long a ramp takes

# Unused here. They exist so that a sweep over strategies can set them.
window: null
carry: null
join: null
buckets: null
edges: null
start_window: null
reshuffle: null
best_fit: null
