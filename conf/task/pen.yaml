# The next pen point, without regard to the text.
_target_: seqexp.tasks.heads.pen.PenHead
components: 20     # Gaussians in the mixture over the next offset
scale_floor: 0.05  # the least deviation of each in any direction, in standardised offsets
