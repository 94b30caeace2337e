_target_: seqexp.tasks.heads.events.RMTPPHead
mark_size: 32  # of the marks' embedding
copy_from: 16    # the next mark may be a copy of one of so many latest marks; 0 for none
