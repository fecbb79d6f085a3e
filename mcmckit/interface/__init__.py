"""What models and samplers promise one another."""
