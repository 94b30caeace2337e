"""The pictures that heads and encoders draw of the test split."""
