# A batch of whole sequences, cut along time. State is carried until the batch ends.
_target_: seqexp.batching.chunked.Chunked

# Set one of these three. With none, the dataset's suggested tokens_per_step applies.
batch_size: null       # rows
max_tokens: null       # a limit on rows times padded length
tokens_per_step: null  # a mean of real tokens

window: ${dataset.suggests.window}
carry: true  # false starts every training window afresh; evaluation always carries

order: random   # or ascending, descending, sortagrad, alternating
bin_size: 1000  # the sequences in a bin of order=alternating
cost: linear    # quadratic is for whole sequences
quadratic_length: 1000
start_size: null   # a batch-size ramp starts with this share of a step's rows
start_window: null # a length warm-up starts with this window
ramp_epochs: 0.25  # how long a ramp takes

# Unused here. They exist so that a sweep over strategies can set them.
join: null
buckets: null
edges: null
pad_to: null
reshuffle: null
best_fit: null
