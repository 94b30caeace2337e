"""Tasks: input encoder, head, loss, decoding and pictures."""
