"""Talking to the user: messages and progress go to standard error."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
# Also told of progress, as (done, total) and a title; the demo draws its bar from this.
PROGRESS_LISTENER: ContextVar[Callable[[tuple[int, int], str], object] | None] = ContextVar(
    "progress listener", default=None
)
_LOG_INTERVAL_SECONDS = 30


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """With control characters spelt out, so that a file's name cannot command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    if is_main_process():
        tqdm.write(printable(message), file=sys.stderr)


def progress(items: Iterable[T], title: str, total: int, initial: int = 0) -> Iterator[T]:
    """A bar on a terminal. A log gets a plain line now and then."""
    on_terminal, listener = sys.stderr.isatty(), PROGRESS_LISTENER.get()
    hidden, began = not (on_terminal and is_main_process()), (logged := time.monotonic())
    bar = tqdm(items, title, total, leave=False, disable=hidden, initial=initial)
    for done, item in enumerate(bar, initial):
        if listener is not None:
            listener((done, total), title)
        if not on_terminal and time.monotonic() - logged > _LOG_INTERVAL_SECONDS:
            logged, line = time.monotonic(), f"{title}: {done} of {total}"
            left = (logged - began) * (total - done) / max(done - initial, 1)
            say(f"{line}, with about {tqdm.format_interval(left)} to go" if left > 0 else line)
        yield item
