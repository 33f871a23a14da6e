"""`demo`: serve the Gradio app on this machine."""

from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import DemoOptions
from hf_iod.webapp.app import build_app, launch
from hf_iod.webapp.served import Served


def demo(model: PathLike | None = None, **options: Any) -> None:
    """Serve on loopback until interrupted. With no model, it serves the base's own classes."""
    settings = DemoOptions.parse(options)
    app = build_app(Served(model, device=settings.device), settings.teach)
    launch(app, server_name="127.0.0.1", server_port=settings.port)
