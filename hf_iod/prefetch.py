"""Loading ahead of the model, on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetch(load: Callable[[T], R], items: Iterable[T], ahead: int = 4) -> Iterator[R]:
    """`map` on threads, in order, with few results waiting."""
    with ThreadPoolExecutor(ahead) as pool:
        futures = (pool.submit(load, item) for item in items)
        waiting: deque[Future[R]] = deque(islice(futures, ahead))
        while waiting:
            waiting.extend(islice(futures, 1))
            yield waiting.popleft().result()
