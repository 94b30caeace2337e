# Muon for the backbone's matrices, and AdamW for all else. Both take AdamW's rate and weight decay.
defaults:
  - adamw
  - _self_
_target_: seqexp.training.optim.Muon
momentum: 0.95
