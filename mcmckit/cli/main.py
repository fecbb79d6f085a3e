"""The entry point: it finds the command, and turns errors and warnings into plain messages."""

import argparse
import ast
import contextlib
import importlib
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Any, TextIO

import mcmckit

COMMANDS = {path.stem: path for path in sorted(Path(__file__).with_name("commands").glob("[!_]*.py"))}


class _ShortUsage(argparse.RawDescriptionHelpFormatter):
    """The usage line has only what is required, so that the examples fit on the first screen."""

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: str | None = None) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        super().add_usage(
            usage, [*needed, argparse.Action([], "options", nargs="?")] if prefix is None else needed, [], prefix
        )


def _parser(words: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mcmckit",
        description="Bayesian models for neuroscience.",
        epilog="Start with: mcmckit demo. For a command's options and examples, run: mcmckit COMMAND --help",
    )
    parser.add_argument("--version", action="version", version=f"mcmckit {mcmckit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, path in COMMANDS.items():
        # Only the chosen command is imported, so that none waits for the others' libraries.
        description = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""
        command = commands.add_parser(
            name, help=description.partition("\n")[0], description=description, formatter_class=_ShortUsage
        )
        if words[:1] == [name]:
            module = importlib.import_module(f"mcmckit.cli.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


class _Outlasting:
    """A stream that outlasts its reader. After `| head` has seen enough, the command still has results to write."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
            # This also keeps results and warnings in order when both go to one file.
            self.stream.flush()
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())
        return len(text)


def _show_warning(message: Any, *where: Any, **more: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(words: list[str] | None = None) -> int:
    """Run a command, and return the exit status: 0, or 2 for bad input, or 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    out, err = (stream and _Outlasting(stream) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        return _run(sys.argv[1:] if words is None else words)


def _run(words: list[str]) -> int:
    if words and words[0].replace("-", "_") in COMMANDS:
        words = [words[0].replace("-", "_"), *words[1:]]
    try:
        with warnings.catch_warnings(action="default", category=UserWarning), contextlib.ExitStack() as cleanup:
            warnings.showwarning = _show_warning
            arguments = _parser(words).parse_args(words)
            arguments.words, arguments.cleanup = tuple(words), cleanup
            return arguments.run(arguments) or 0
    except (ValueError, OSError, ImportError, MemoryError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"mcmckit: error: {cause}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("mcmckit: interrupted", file=sys.stderr)
        return 130
