# A set of labels for each token.
_target_: seqexp.tasks.heads.label_sets.TokenMultilabelHead
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}  # as in classification.yaml
