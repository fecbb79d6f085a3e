"""Stepping, ramping and constant-rate accounts of single-trial spike trains."""
