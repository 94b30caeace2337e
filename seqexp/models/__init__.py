"""Backbones. Nothing here knows any data."""
