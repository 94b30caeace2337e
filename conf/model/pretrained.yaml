# @package _global_
# A Hugging Face text encoder or causal language model, with its own tokenizer.
defaults:
  - override /encoder: null
  - override /suggested: pretrained

model:
  _target_: seqexp.models.pretrained.Pretrained
  suggests: {lr: 5e-5}
  name: null     # on the hub, or a folder
  dropout: null  # on the tokens' vectors; null is the model's own rate

encoder:
  _target_: seqexp.tasks.encoders.pretrained.PretrainedEncoder
  name: ${model.name}
  dropout: ${model.dropout}
