_target_: seqexp.tasks.tagging.Tagging
embedding_size: 16   # of each categorical column, at most
class_weights: null  # balanced, or weights by label, as in {sepsis:5}
positive: null       # the class for AUROC and AUPRC; of two, null is 1, true, yes or the rarer
