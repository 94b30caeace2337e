"""What a run stores: its directory, its checkpoints, and the record of where it ran."""
