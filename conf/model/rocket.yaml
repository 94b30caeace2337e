# Frozen random convolutions. A head with one label for each sequence is solved (trainer.solve).
_target_: seqexp.models.rocket.Rocket
suggests: {lr: 0.001}  # for a head that is trained by gradient
parameters: null  # a count for the whole model, which then decides hidden_size
hidden_size: 768  # kernels, rounded up to a multiple of 16 * num_layers
num_layers: 2     # 1 reads the series, 2 also its differences, 3 also theirs
dropout: 0.0      # on the output, where a head is trained by gradient
