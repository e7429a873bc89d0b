"""The `lacunary` command."""

import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from lacunary import InputError, __version__
from lacunary.cli.options import EdgeTableOptions, create_command_group, expand_option_group
from lacunary.io.option_syntax import use_option_syntax
from lacunary.runtime import process

TOOLS = ("links", "attrs", "fusion")
_SIGNAL_RETRY_SECONDS = 0.1

app = create_command_group("Learn from incomplete data: missing links, attributes and modalities.")
for _name in TOOLS:
    app.add_typer(import_module(f"lacunary.cli.{_name}").app, name=_name)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"lacunary {__version__}")
        raise typer.Exit


@app.callback()
def _define_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    name: Annotated[Literal["links", "attrs", "fusion"], typer.Argument(metavar="[links|attrs|fusion]")] = "links",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="[default: lacunary-demo/TOOL]")] = None,
) -> None:
    """Run a tool end to end on simulated data."""
    from lacunary.io.output import write_directory_atomically

    directory = output or Path("lacunary-demo", name)
    module = import_module(f"lacunary.cli.{name}")
    with write_directory_atomically(directory / "data", "demo data") as data:
        module.write_demo_data(data)
    print(f"This demo runs on simulated data, in {directory / 'data'}. The same commands work on your own files.")
    for arguments in module.list_demo_commands(directory):
        words = [str(argument) for argument in (name, *arguments)]
        print(f"\n$ lacunary {shlex.join(words)}", flush=True)
        if status := app(words, standalone_mode=False):
            raise typer.Exit(status)


@app.command()
@expand_option_group
def inspect(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A directory with graph.toml, or a single edge table.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new graph.toml to write.")] = None,
    *,
    table: EdgeTableOptions,
) -> None:
    """Show the role or type that a fit would give each column."""
    from lacunary import graph

    with use_option_syntax("flags"):
        print(*graph.inspect(data, output, **table.to_keywords()), sep="\n")
    if output is not None:
        print(f"Wrote {output}.")


def main() -> None:
    process.configure_cli_process()
    try:
        with _exit_on_signal():
            # Our readers expand globs themselves. Typer would turn one quoted glob into several arguments on Windows.
            app(prog_name="lacunary", windows_expand_args=False)
    except InputError as error:
        _exit_with_error(str(error))
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        # Outputs nest, and the last note names the one that the user asked for.
        message = " ".join([f"{prefix}{error.strerror or error}.", *getattr(error, "__notes__", [])[-1:]])
        _exit_with_error(f"{message} Check the path, its permissions and the free disk space.")
    except MemoryError:
        _exit_with_error("Out of memory. Close other programs, or use a smaller input.")


@contextmanager
def _exit_on_signal() -> Iterator[None]:
    """Raise SystemExit on Ctrl-C or SIGTERM, so that unfinished output is removed."""
    received: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received.append(signal_number)
        # A destructor or a library may swallow the exception, so an alarm raises it again until it propagates.
        if hasattr(signal, "setitimer"):
            handlers.setdefault(signal.SIGALRM, signal.signal(signal.SIGALRM, raise_again))
            signal.setitimer(signal.ITIMER_REAL, _SIGNAL_RETRY_SECONDS, _SIGNAL_RETRY_SECONDS)
        sys.exit(128 + signal_number)

    def raise_again(_signal_number: int, _frame: object) -> None:
        is_cleaning_up = sys.exception() is not None
        if not is_cleaning_up:
            sys.exit(128 + received[0])

    handled = (
        signal_number
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(signal_number) != signal.SIG_IGN
    )
    handlers: dict[int, Any] = {signal_number: signal.signal(signal_number, handle_signal) for signal_number in handled}
    try:
        yield
    finally:
        if received and hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, 0)
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        # A library may have turned that exception into an error of its own.
        if received:
            print("Stopped.", file=sys.stderr)
            sys.exit(128 + received[0])


def _exit_with_error(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
