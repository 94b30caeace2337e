# The loss is a mean over targets. The keys are as in adamw.yaml.
_target_: seqexp.training.optim.SGD
lr: 1.0
momentum: 0.9
weight_decay: 0.0
clip: 0.25
schedule: cosine
warmup: 0.0
final_lr: 0.0
cooldown: 0.2
decay: 0.5
decay_after: 4
decay_weights_only: true
groups: null
ema: null
