"""Hydra config groups. The wheel ships this folder as `seqexp.conf`."""
