"""Everyday statistics on tables: regression, ANOVA and comparisons of groups."""
