"""From files to corpora: readers, codecs and the cache."""
