# The next pen point, given the text. The first two keys are as in pen.yaml.
_target_: seqexp.tasks.heads.pen.SynthesisHead
components: 20
scale_floor: 0.05
window_components: 3   # Gaussians in the attention window over the text
embedding_size: 64     # of a character together with its neighbours
