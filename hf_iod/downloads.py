"""Images at a URL."""

import re
from typing import Any
from urllib.request import Request, urlopen

from hf_iod.errors import DatasetError, first_line

MAX_DOWNLOAD_BYTES = 200 * 10**6
_TIMEOUT_SECONDS = 30


class Download:
    """An image source: the bytes at a URL, fetched when they are first asked for."""

    def __init__(self, url: str, timeout: float | None = None) -> None:
        self.url, self._timeout, self._content = url, timeout or _TIMEOUT_SECONDS, b""

    def __call__(self) -> bytes:
        if not self._content:
            request = Request(self.url, headers={"User-Agent": "hf-iod"})
            try:
                with urlopen(request, timeout=self._timeout) as response:
                    content = response.read(MAX_DOWNLOAD_BYTES + 1)
            except Exception as error:  # those of sockets, HTTP and bad addresses share no base
                raise DatasetError(f"{self}: could not be fetched ({first_line(error)})") from None
            if len(content) > MAX_DOWNLOAD_BYTES:
                raise DatasetError(f"{self}: over the limit of {MAX_DOWNLOAD_BYTES // 10**6} MB")
            self._content = content
        return self._content

    def __str__(self) -> str:
        return self.url


def is_url(source: Any) -> bool:
    return isinstance(source, str) and bool(re.match("https?://", source, re.IGNORECASE))
