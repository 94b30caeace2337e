"""The command line, and the assembly of an experiment from its config."""
