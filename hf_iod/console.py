"""Talking to the user: progress goes to standard error, and files into a folder that they chose."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from tqdm.auto import tqdm

from hf_iod.errors import OptionError

T = TypeVar("T")
# Also told of progress, as (done, total) and a title; the demo draws its bar from this.
PROGRESS_LISTENER: ContextVar[Callable[[tuple[int, int], str], object] | None] = ContextVar(
    "progress listener", default=None
)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_main_process():
        tqdm.write(message, file=sys.stderr)


def progress(items: Iterable[T], title: str, total: int, initial: int = 0) -> Iterator[T]:
    pause = 0.2 if sys.stderr.isatty() else 30  # a log file gets a line now and then
    settings = {"initial": initial, "mininterval": pause, "maxinterval": 60, "leave": False}
    listener = PROGRESS_LISTENER.get()
    bar = tqdm(items, title, total, disable=not is_main_process(), **settings)
    for done, item in enumerate(bar, initial):
        if listener:
            listener((done, total), title)
        yield item


def output_folder(path: Any) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(f"Cannot write to the folder '{path}': {error.strerror}.") from None
    return Path(path)
