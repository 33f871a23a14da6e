"""`demo`: serve the Gradio app on this machine."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import DemoOptions
from hf_iod.errors import OptionError
from hf_iod.scratch import ScratchFolder
from hf_iod.webapp.app import build_app, launch
from hf_iod.webapp.served import Served
from hf_iod.webapp.visitors import Visitors

_HOST = "127.0.0.1"


def demo(model: PathLike | None = None, **options: Any) -> None:
    """Serve on loopback until interrupted. With no model, it serves the base's own classes."""
    settings = DemoOptions.parse(options)
    if settings.port:
        _require_free(settings.port)
    served = Served(model, device=settings.device, precision=settings.precision)
    with closing(Visitors()) as visitors, _own_cache():
        app = build_app(served, visitors if settings.teach else None)
        launch(app, server_name=_HOST, server_port=settings.port, prevent_thread_lock=True)
        app.block_thread()


@contextmanager
def _own_cache() -> Iterator[None]:
    """Gradio keeps uploads in a folder that its apps share, and leaves some there."""
    if "GRADIO_TEMP_DIR" in os.environ:
        yield
        return
    with closing(ScratchFolder()) as scratch:
        os.environ["GRADIO_TEMP_DIR"] = str(scratch.path)
        try:
            yield
        finally:
            del os.environ["GRADIO_TEMP_DIR"]


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        raise OptionError(
            f"Port {port} is in use, or reserved. Choose another with --port, or leave it out."
        ) from None
