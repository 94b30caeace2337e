"""Tasks: an encoder, a backbone and a head, with the head's baselines and pictures."""
