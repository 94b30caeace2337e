# An embedding for each token, be it a word or a character.
_target_: seqexp.tasks.encoders.symbols.SymbolEncoder
embedding_size: null   # null is task.embedding_size, or 128 if that is null too
embedding_dropout: ${oc.select:task.embedding_dropout,${oc.select:model.dropout,0.0}}
# The standard deviation of the first embeddings; null draws them from -0.1 to 0.1.
embedding_std: ${oc.select:dataset.suggests.embedding_std,null}
word_dropout: 0.0      # the share of training tokens that become <unk>, anew in each epoch
rare_dropout: 0.25     # so does a word seen n times, by the chance this / (this + n)
vectors: null          # a GloVe-format file, from which the embeddings start
freeze_vectors: false  # true leaves all embeddings as they start
