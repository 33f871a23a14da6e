"""`serve`: a model as an HTTP service."""

import os
import socket
from contextlib import closing
from typing import Any

import uvicorn

from hf_iod.commands.common import PathLike
from hf_iod.console import say
from hf_iod.errors import OptionError
from hf_iod.serving.app import Service, build_app
from hf_iod.serving.guards import is_loopback
from hf_iod.serving.options import TOKEN_VARIABLE, ServeOptions
from hf_iod.serving.revisions import Revisions
from hf_iod.serving.workers import Workers

_GRACE_SECONDS = 30  # for the requests that are under way when it is stopped


def serve(model: PathLike, **options: Any) -> None:
    """Serve until interrupted."""
    settings, token = ServeOptions.parse(options), os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token or is_loopback(settings.host)):
        raise OptionError(
            f"Others can reach --host {settings.host}, so it needs a token. Set {TOKEN_VARIABLE} "
            "to a long secret, which clients then send as a bearer token."
        )
    with (
        _bound(settings.host, settings.port) as listener,
        closing(Revisions(model, settings)) as revisions,
        closing(Workers(*revisions.current.parallelism())) as workers,
    ):
        app = build_app(Service(revisions, workers, settings, token or None))
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS)
        host, port = listener.getsockname()[:2]
        listener.listen()
        host = f"[{host}]" if ":" in host else host
        say(f"Serving {revisions.current.revision} at http://{host}:{port} (its API: /docs)")
        uvicorn.Server(config).run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a mistake is told at once. It does not listen yet."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OptionError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. See --host and --port."
        ) from None
    return listener
