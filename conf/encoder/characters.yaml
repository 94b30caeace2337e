# Each word by its spelling alone, through a two-way LSTM over its characters.
_target_: seqexp.tasks.encoders.symbols.CharacterEncoder
character_size: 64  # of a character's embedding, and of each direction
embedding_dropout: ${oc.select:task.embedding_dropout,${oc.select:model.dropout,0.0}}
