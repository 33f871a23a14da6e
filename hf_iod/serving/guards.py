"""What a request must pass before any work is done for it: the token, and the limits."""

import asyncio
import base64
import ipaddress
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

BODY_SECONDS = 60  # a client that stalls gives up its place after this


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Guard:
    """It is used on the event loop alone."""

    def __init__(self, token: str | None, max_body_mb: float, max_queue: int) -> None:
        self._token, self._max_body_mb, self._free = token, max_body_mb, max_queue

    async def authorize(self, request: Request) -> None:
        """Label Studio can send a token only as the password of basic authentication."""
        if not self._token:
            # A web page can point a name of its own at 127.0.0.1.
            if not is_loopback(request.url.hostname or ""):
                raise HTTPException(403, "Without a token, this service answers only as localhost.")
            return
        kind, _, text = request.headers.get("Authorization", "").partition(" ")
        given = text.strip().encode("latin-1")
        if kind.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(given).partition(b":")[2]
        if not secrets.compare_digest(given, self._token.encode()):
            raise HTTPException(
                401, "The token is missing or wrong.", {"WWW-Authenticate": "Bearer"}
            )

    @asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[bytes]:
        """The request's body. It has a place in the queue until the block ends."""
        self._require_size(int(request.headers.get("Content-Length", 0)))
        if not self._free:
            raise HTTPException(503, "The queue is full. Try again soon.", {"Retry-After": "1"})
        self._free -= 1
        try:
            yield await self._body(request)
        finally:
            self._free += 1

    async def _body(self, request: Request) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for part in request.stream():
                    body += part
                    self._require_size(len(body))
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "The request's body did not arrive.") from None
        return bytes(body)

    def _require_size(self, size: int) -> None:
        if size > self._max_body_mb * 10**6:
            raise HTTPException(413, f"The body is over the limit of {self._max_body_mb:g} MB.")
