"""Talking to the user: progress goes to standard error, and files into a folder that they chose."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from hf_iod.errors import OptionError


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_main_process():
        tqdm.write(message, file=sys.stderr)


def progress(items: Iterable[Any], title: str, total: int, initial: int = 0) -> Any:
    pause = 0.2 if sys.stderr.isatty() else 30  # a log file gets a line now and then
    quiet = not is_main_process()
    return tqdm(
        items,
        title,
        total,
        False,
        initial=initial,
        disable=quiet,
        mininterval=pause,
        maxinterval=60,
    )


def output_folder(path: Any) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(f"Cannot write to the folder '{path}': {error.strerror}.") from None
    return Path(path)
