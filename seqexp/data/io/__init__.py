"""File formats, from bytes to text and arrays. Nothing here knows a dataset."""
