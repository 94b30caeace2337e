# The model of a command that names neither a model nor an experiment. Any other case gets lstm.
# A model that stands here can have no `override` in its file, which is a limit of Hydra's.
by_dataset_and_task:
  arrays: {classification: rocket, multilabel: rocket, regression: rocket}
  documents: {hierarchical: cnn, classification: cnn, multilabel: cnn, regression: cnn}
  pairs: {classification: cnn, multilabel: cnn, regression: cnn}
  table: {classification: rocket, multilabel: rocket, regression: rocket}

# Where the table has no entry, in place of lstm.
by_task: {masked: bilstm}

# A command that sets one of these keys, or a key within one, is about a network that is trained by
# gradient. It gets lstm too.
unless_given:
  cnn: [model._target_, encoder._target_]  # a user's class expects neither its keys nor its eps
  rocket:
    [model, optim, encoder, freeze, init_uniform, init_zero, task.shortcut, task.input_dropout,
     dataset.suggests, trainer.epochs, trainer.total_tokens, trainer.max_steps, trainer.patience,
     trainer.validate_every, trainer.checkpoint_every, trainer.state_passing]
