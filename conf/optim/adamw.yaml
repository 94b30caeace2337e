_target_: seqexp.training.optim.AdamW
lr: ${oc.select:model.suggests.lr,${dataset.suggests.lr}}  # a dataset's rate suits the LSTM
betas: [0.9, 0.99]
eps: ${oc.select:model.suggests.eps,1e-8}  # gradients well below this take smaller steps
weight_decay: 0.05
clip: 1.0          # the greatest norm of the gradient; null for none
schedule: cosine   # cosine, linear, constant, exponential or wsd, over the real tokens consumed
warmup: 0.05       # the share of the run over which the rate rises from zero
final_lr: 0.0      # the rate towards which the schedule falls
cooldown: 0.2      # wsd: the share of the run, at its end, over which the rate falls
decay: 0.5         # exponential: the factor for each epoch...
decay_after: 4     # ...after this many
decay_weights_only: true  # no weight decay for biases, norms and what a backbone marks
groups: null       # parts with their own lr or weight_decay, as in {encoder:{lr:2e-5}}
ema: null          # such as 0.999: evaluate a moving average of the weights
