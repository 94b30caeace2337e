_target_: causal_conv.CausalConv
hidden_size: 64
num_layers: 3
width: 4
dropout: 0.1
