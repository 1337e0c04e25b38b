"""Thread pools and progress bars. Image decoders, zlib and OpenCV release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import cv2
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8  # more only contend for the GIL


def get_cpu_count() -> int:
    return cv2.getNumberOfCPUs()  # unlike `os.cpu_count`, this respects a container's quota


def prefetch(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """A lazy `map` that runs a few items ahead, so memory does not grow with their number."""
    threads = min(get_cpu_count(), MAX_THREADS)
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads * threads // 2:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def map_with_progress(
    function: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    """`prefetch` with a progress bar."""
    yield from create_progress_bar(title, len(items), prefetch(function, items))


def create_progress_bar(
    title: str, total: int, items: Iterable[Item] | None = None, **options: Any
) -> tqdm:
    """Create a bar that appears after one second, and is erased at the end."""
    return tqdm(items, title, total, leave=False, delay=1, mininterval=1, **options)
