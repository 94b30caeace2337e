_target_: seqexp.tasks.heads.numbers.TokenNumberHead
# Of a word, or at most of a categorical column.
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}
