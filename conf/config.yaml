# A dataset writes only under `dataset`, and the other groups read its `suggests`. The order
# matters: the dataset may override the task and the encoder, and an experiment overrides everything.
# A model may ask for a file in suggested/, which holds what a dataset changes for that model.
# A file in experiment_model/ holds what an experiment changes for one model.
defaults:
  - _self_
  - task: ctc
  - encoder: null
  - dataset: tidigits
  - optional suggested: null
  - model: ${default_model:${dataset},${task}}  # see default_models.yaml
  - batching: ${default_batching:}  # packed, unless the command sets buckets or compiles
  - optim: adamw
  - logger: null
  - callbacks: null  # one or a list, such as callbacks=profiler
  - metrics: null    # likewise for your own metrics
  - experiment: null
  - optional experiment_model: ${experiment}_${oc.select:model,${default_model:${dataset},${task}}}
  - override hydra/job_logging: none

seed: 0
init_uniform: null  # draw all weights and biases from minus this to this; null is each layer's way
init_zero: []       # parts of the model or parameters that start at zero, such as ["*.bias"]
init_from: null     # a run whose best weights, vocabulary and statistics this one starts from
freeze: []          # parts of the model to leave as they are, such as [backbone]
tune: []            # in a sweep, keys such as [optim.lr] whose value each arm picks on validation

dataset:
  folds: null  # cross-validate over this many folds of all the data, grouped and stratified
  fold: null   # the one to test, counted from 1; null trains them all, and pools them in a report
  allow_repeats: false  # true lets equal sequences lie in several splits, even as most of a test set
  weights: null  # each source's share of the training tokens, such as {news: 3, code: 1}
  # For a dataset that suggests nothing of its own.
  suggests:
    {hidden_size: 64, num_layers: 1, dropout: 0.1, lr: 0.003, epochs: 10, tokens_per_step: 1000, window: 32}

trainer:
  epochs: ${dataset.suggests.epochs}  # 0 scores the model as it starts
  total_tokens: null      # real tokens to train on, in place of epochs; the schedule spans them
  max_steps: null         # stop here; the schedule still spans the whole budget
  max_time: null          # seconds or HH:MM:SS, after which the run saves and exits
  validate_every: null    # steps between validations; null validates after every epoch
  patience: 10            # stop after this many validations without a better one
  stop_diverged: true     # fail once the loss has stayed far above its first value; see docs/defaults.md
  monitor: null           # the metric that picks the best checkpoint; null is the usual one
  significance: 0.05      # on a small validation split, how sure an earlier checkpoint's lead must be; null takes any
  refit: auto             # true trains again on training and validation data; see docs/defaults.md for auto
  baselines: auto         # auto fits them at about the run's own cost or less, true in full, false not at all
  solve: auto             # true fits only the output layer, by ridge regression; auto does so for model=rocket
  eval_reset_every: null  # tokens; validation and the test start from fresh state this often
  state_passing: null     # the chance, such as 0.9, that a training sequence starts from another's final state
  check: true             # test your own classes for causality, padding and state before training
  accumulate: 1           # run each step in this many parts, to save memory
  checkpoint_activations: false  # true keeps only each block's input, and runs the block again in the backward pass
  recompute_window: null  # run each step in windows of this many tokens, with the exact gradient
  memory: null            # such as 8GB: divide steps to keep within it; null is a GPU's, or no limit
  checkpoint_every: null  # steps; a checkpoint also follows every epoch and every validation
  checkpoint_minutes: 10
  log_every: 50           # steps between lines of metrics.jsonl
  device: auto            # auto, cpu, cuda or cuda:N
  precision: float32      # float32, bf16 or fp16
  tf32: auto              # true allows a GPU's faster, coarser products; auto does so without determinism
  deterministic: true     # false allows faster CUDA kernels whose results vary
  compile: false          # true compiles the model for training, with CUDA graphs on a GPU
  threads: null           # CPU threads; null leaves PyTorch's choice

hydra:
  job:
    name: seqexp
  output_subdir: null
  hydra_logging:
    loggers:  # These HTTP clients log every request, such as those for a tokenizer.
      httpx: {level: WARNING}
      httpx2: {level: WARNING}
      # The launchers list every job, and a sweep prints a line for each itself.
      hydra._internal.core_plugins.basic_launcher: {level: WARNING}
      hydra_plugins.hydra_joblib_launcher: {level: WARNING}
      hydra_plugins.hydra_submitit_launcher: {level: WARNING}
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${job_name:}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_sweep
    subdir: ${job_name:}
  callbacks:
    sweep:
      _target_: seqexp.config.jobs.Sweep
