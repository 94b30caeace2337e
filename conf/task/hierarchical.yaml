_target_: seqexp.tasks.heads.documents.DocumentHead
embedding_size: ${oc.select:dataset.suggests.embedding_size,64}
embedding_dropout: ${oc.select:model.dropout,0.0}
# The share of training words that become <unk>, anew in each epoch.
word_dropout: ${oc.select:dataset.suggests.word_dropout,0.1}
sizes: true            # the head also sees the word count and the mean sentence length
vectors: null          # a GloVe-format file, from which the embeddings start
freeze_vectors: false  # true leaves all embeddings as they start
# A linear path past the backbone, from summary statistics or a bag of words.
shortcut: false
