# Any subclass of torch.optim.Optimizer. Add its own keys with a plus, as in +optim.alpha=0.9.
# The keys below are as in adamw.yaml.
_target_: torch.optim.Adam
lr: ${oc.select:model.suggests.lr,${dataset.suggests.lr}}
weight_decay: 0.0
clip: 1.0
schedule: cosine
warmup: 0.0
final_lr: 0.0
cooldown: 0.2
decay: 0.5
decay_after: 4
decay_weights_only: true
groups: null
ema: null
