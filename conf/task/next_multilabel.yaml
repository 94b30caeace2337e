# A set of labels for the next token, such as the notes of a piano roll.
_target_: seqexp.tasks.heads.label_sets.NextMultilabelHead
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}  # as in classification.yaml
