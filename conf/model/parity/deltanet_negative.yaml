# experiment=parity's DeltaNet with negative eigenvalues, under a name that its sweep can list.
defaults:
  - /model/deltanet@_here_

kernel_size: 1
negative_eigenvalues: true
