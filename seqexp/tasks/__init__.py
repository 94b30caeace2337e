"""Presets, each an encoder, a backbone and a head. Stored runs name them by their paths here."""
