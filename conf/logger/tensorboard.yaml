# Needs the tensorboard extra. Writes into the run's tensorboard/ folder.
_target_: seqexp.loggers.tensorboard.TensorBoard
