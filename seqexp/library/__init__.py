"""What programs and notebooks call. `seqexp` exports it."""
