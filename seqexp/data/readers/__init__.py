"""Readers turn files into raw records, one module for each format or dataset."""
