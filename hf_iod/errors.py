"""Mistakes that a user can put right. The command line prints their message and exits with 2."""

from collections.abc import Iterable
from difflib import get_close_matches


class HfIodError(Exception):
    """Base of every error that hf-iod raises on purpose."""


class DatasetError(HfIodError, ValueError):
    """A dataset, an image or a predictions file cannot be used as it is."""


class OptionError(HfIodError, ValueError):
    """An option is unknown, out of range, or contradicts the data or the saved model."""


class ModelError(HfIodError, OSError):
    """A model, a revision or a base cannot be opened, saved or published."""


class TrainingError(HfIodError, RuntimeError):
    """Training cannot go on."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to a misspelt word, or nothing."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(word.casefold(), folded, n=1)
    return f" Did you mean '{folded[nearest[0]]}'?" if nearest else ""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
