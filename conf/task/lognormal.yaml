_target_: seqexp.tasks.heads.events.LogNormalHead
components: 8
min_scale: 0.01  # of a component, in deviations of the training split's log gaps
mark_size: 32    # of the marks' embedding
