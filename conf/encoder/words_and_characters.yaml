# A word's embedding beside its spelling's. The keys are as in words.yaml and characters.yaml.
_target_: seqexp.tasks.encoders.symbols.WordAndCharacterEncoder
embedding_size: null
character_size: 64
embedding_dropout: ${oc.select:task.embedding_dropout,${oc.select:model.dropout,0.0}}
word_dropout: 0.2
vectors: null
freeze_vectors: false
