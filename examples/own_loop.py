"""Stateful batching in a plain PyTorch loop: predict the next value of sine waves."""

import numpy as np
import torch

import seqexp

random = np.random.default_rng(0)
torch.manual_seed(0)
waves = [
    np.sin(random.uniform(0.2, 0.8) * np.arange(n))[:, None] for n in random.integers(20, 200, 100)
]

corpus = seqexp.corpus({"x": [wave[:-1] for wave in waves], "y": [wave[1:] for wave in waves]})
loader = seqexp.Loader(corpus, seqexp.Stateful(batch_size=16, window=20), seed=0)
carry = seqexp.Carry(dim=1)  # nn.LSTM has the rows of its state in dimension 1.

lstm, head = torch.nn.LSTM(1, 32, batch_first=True), torch.nn.Linear(32, 1)
optimiser = torch.optim.Adam([*lstm.parameters(), *head.parameters()], lr=0.01)

for epoch in range(5):
    total = 0.0
    for batch in loader:
        hidden, state = lstm(batch["x"], carry.take(batch))
        carry.keep(batch, state)
        loss = (head(batch.real(hidden)) - batch.real("y")).square().sum()
        optimiser.zero_grad()
        (loss * loader.steps / corpus.size).backward()  # Each token weighs the same in any step.
        optimiser.step()
        total += loss.item()
    print(f"epoch {epoch + 1}: mean squared error {total / corpus.size:.4f}")
