"""Which of a user's code a class depends on, and hashes of it that ignore its layout."""
