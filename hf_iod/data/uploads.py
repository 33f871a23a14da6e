"""The names that Label Studio and the web give to an image file."""

import re
from base64 import urlsafe_b64decode
from urllib.parse import unquote

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")


def path_in(address: str) -> str:
    """The file's path in a URL. Any other text is returned as it is."""
    if local := re.search(r"/\?(?:d|filepath)=(.+)", address):
        return unquote(local[1])
    if proxied := re.search(r"/\?fileuri=([^&]+)", address):  # a file in cloud storage
        return urlsafe_b64decode(unquote(proxied[1]) + "==").decode()
    return unquote(address.partition("?")[0]) if re.match(r"\w+://|/data/", address) else address


def without_prefix(stem: str) -> str:
    return _UPLOAD_PREFIX.sub("", stem)


def as_uploaded(stem: str) -> str:
    """An upload's name has underscores for spaces, and no punctuation but `-` and `.`."""
    return re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_"))
