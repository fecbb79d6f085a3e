"""The `mcmckit` command."""
