"""Options of `serve`. Quick to import."""

from hf_iod.inference.options import LoadOptions
from hf_iod.options import option

TOKEN_VARIABLE, LABEL_STUDIO_KEY_VARIABLE = "HF_IOD_TOKEN", "LABEL_STUDIO_API_KEY"


class ServeOptions(LoadOptions):
    revision: str | None = option(None, "serve this one alone (default: always the latest)")
    host: str = option(
        "127.0.0.1", f"address to listen on; any but loopback needs {TOKEN_VARIABLE}"
    )
    port: int = option(8000, "port to listen on; 0 takes any free one", ge=0, le=65535)
    label_studio: str | None = option(
        None, "address of the one Label Studio whose images may be fetched", pattern="^https?://."
    )
    max_body_mb: float = option(32, "size limit of a request", gt=0)
    max_queue: int = option(64, "requests that may be under way at once", ge=1)
