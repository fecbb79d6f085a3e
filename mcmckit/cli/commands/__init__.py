"""One module a command, named for it. Each has a docstring, `add_arguments(parser)` and `run(arguments)`."""
