"""A trained model as an ONNX graph, which runs without seqexp and PyTorch."""
