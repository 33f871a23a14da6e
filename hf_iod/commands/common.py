"""The type of a path argument."""

import os

PathLike = str | os.PathLike[str]
