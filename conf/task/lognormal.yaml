_target_: seqexp.tasks.heads.events.LogNormalHead
components: 8
min_scale: 0.01  # of a component, in deviations of the training split's log gaps
mark_size: 32    # of the marks' embedding
copy_from: 16    # the next mark may be a copy of one of so many latest marks; 0 for none
