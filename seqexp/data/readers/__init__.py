"""A folder for each family of data, with its reader, its codec and its stand-in."""
