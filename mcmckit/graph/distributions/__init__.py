"""Distributions. Each is a formula over expressions, so it gets its gradient and needs no compiler."""
