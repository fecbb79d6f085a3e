"""Convergence diagnostics, intervals and information criteria, on plain arrays."""
