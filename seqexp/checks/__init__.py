"""Measurements of how far a component strays from the promises."""
