_target_: seqexp.training.optim.AdamW
lr: ${dataset.suggests.lr}
betas: [0.9, 0.99]
weight_decay: 0.05
clip: 1.0          # the greatest norm of the gradient; null for none
schedule: cosine   # cosine, linear, constant or exponential, over the real tokens consumed
warmup: 0.05       # the share of the run over which the rate rises from zero
decay: 0.5         # exponential: the factor for each epoch...
decay_after: 4     # ...after this many
