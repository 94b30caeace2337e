# A set of labels for each sequence.
_target_: seqexp.tasks.heads.label_sets.MultilabelHead
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}  # as in classification.yaml
# A linear path past the backbone, from summary statistics or a bag of words.
shortcut: false
