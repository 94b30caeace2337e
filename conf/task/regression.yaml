_target_: seqexp.tasks.heads.numbers.NumberHead
# Of a word, or at most of a categorical column.
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}
# A linear path past the backbone, from summary statistics or a bag of words.
shortcut: false
