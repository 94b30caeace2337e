"""From overrides to an experiment: composing, validating and instantiating. Hydra is here."""
