# The model of a command that names none, by dataset and then by task. Any other pair gets lstm.
# A model that stands here can have no `override` in its file, which is a limit of Hydra's.
arrays: {classification: rocket, multilabel: rocket, regression: rocket}
documents: {hierarchical: cnn, classification: cnn, multilabel: cnn, regression: cnn}
pairs: {classification: cnn, multilabel: cnn, regression: cnn}
table: {classification: rocket, multilabel: rocket, regression: rocket}
