"""Runs the application on Uvicorn."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.links.model import ModelSource
from lacunary.server.app import create_app
from lacunary.server.guard import is_loopback

TOKEN_VARIABLE = "LACUNARY_TOKEN"
_GRACE_SECONDS = 20


def run_server(model: ModelSource, host: str, port: int) -> None:
    """Serve until Ctrl-C or SIGTERM. The arguments are those of `lacunary.links.serve`."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if token is None and not is_loopback(host):
        raise InputError(
            f"Others could reach {host}, and a model holds its sources' histories. "
            f"Set {TOKEN_VARIABLE} to a long secret, which requests then send as a bearer token."
        )
    config = uvicorn.Config(
        create_app(model, token),
        access_log=False,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host} port {port}: {error}. Choose another port or address.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)
    with listener, _handle_stop_signals(server):
        print_note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        server.run([listener])


@contextmanager
def _handle_stop_signals(server: uvicorn.Server) -> Iterator[None]:
    """Uvicorn re-raises a signal once it has stopped. For a server that is the normal end, so it is handled here."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        signal_number: signal.signal(signal_number, lambda *_: setattr(server, "should_exit", True))
        for signal_number in signals
    }
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
