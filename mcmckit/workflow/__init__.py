"""What acts on whole fits."""
