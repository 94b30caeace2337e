_target_: seqexp.tasks.heads.next_symbol.NextSymbolHead
embedding_size: ${oc.select:model.hidden_size,128}
tied: true  # the embedding is the softmax's weight too
embedding_dropout: ${oc.select:model.dropout,0.0}
