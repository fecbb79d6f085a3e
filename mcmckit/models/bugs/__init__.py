"""The BUGS language: from a model's text to a `Graph`."""
