"""Codecs turn raw records into arrays, by what they learned from the training split."""
