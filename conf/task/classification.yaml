_target_: seqexp.tasks.heads.classes.ClassHead
# Of a word, or at most of a categorical column.
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}
class_weights: null  # balanced, or weights by label, as in {sepsis:5}
positive: null       # the class for AUROC and AUPRC; of two, null is 1, true, yes or the rarer
positive_names: [pos, positive]  # with positive=null, a class of such a name comes before those
# A linear path past the backbone, from summary statistics or a bag of words.
shortcut: false
# Dropout on the single values that the backbone gets from a table or an array. Other inputs ignore it.
input_dropout: ${oc.select:dataset.suggests.input_dropout,0.0}
