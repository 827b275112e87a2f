"""The `qpmihc` command. Each command imports what it needs inside its function, so that `--help` is instant."""

import gc
import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from qpmihc.cli.options import Flag
from qpmihc.cli.windows import arguments
from qpmihc.core.errors import InputError, explain_os_error
from qpmihc.core.machine import keep_freed_memory
from qpmihc.core.progress import say

COMMANDS = (
    "demo inspect run train evaluate spatial write-back install-scripts stitch "
    "register virtual-stain serve models"
)

app = typer.Typer(
    help="Find, classify and measure cells in immunohistochemistry slides.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"qpmihc {version('qpmihc')}")
        raise typer.Exit


@app.callback()
def _own_options(
    version: Annotated[
        bool, Flag("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for _name in COMMANDS.split():
    _command = import_module(f"qpmihc.cli.{_name.replace('-', '_')}").command
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command(_name)(_command)


def main() -> None:
    """Run a command. Exit status: 0 all done, 1 some images failed, 2 bad input."""
    # By default the collector walks all of torch's objects again for every few thousand shapes that are made.
    gc.set_threshold(200_000)
    keep_freed_memory()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(
            stream, io.TextIOWrapper
        ):  # a pipe on Windows could not take every name, or even µ
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        # On Windows, Typer would turn a class such as Region* into the names of the files that it matches.
        app(arguments(), prog_name="qpmihc", windows_expand_args=False)
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        say(f"Error: {explain_os_error(error)}")
        sys.exit(2)
