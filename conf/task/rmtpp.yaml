_target_: seqexp.tasks.heads.events.RMTPPHead
mark_size: 32  # of the marks' embedding
