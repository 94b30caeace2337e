_target_: seqexp.tasks.heads.classes.NextTagHead
# Of a word, or at most of a categorical column.
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}
label_size: ${.embedding_size}  # of the embedding of each token's own label, which is an input
class_weights: null  # balanced, or weights by label, as in {sepsis:5}
positive: null       # the class for AUROC and AUPRC; of two, null is 1, true, yes or the rarer
positive_names: [pos, positive]  # with positive=null, a class of such a name comes before those
