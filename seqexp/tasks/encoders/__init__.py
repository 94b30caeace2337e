"""Encoders: from a batch's fields to the vectors that a backbone takes."""
