# Whole sequences in random order, laid end to end so that nothing is computed on padding.
_target_: seqexp.batching.packed.Packed

# Set one of these three. With none, the dataset's suggested tokens_per_step applies.
batch_size: null       # sequences
max_tokens: null       # a limit on real tokens
tokens_per_step: null  # a mean of real tokens

best_fit: false  # true fills steps by best fit, and pads each to max_tokens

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
pad_to: null
start_window: null
reshuffle: null
