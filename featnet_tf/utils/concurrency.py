"""Thread pools for work that releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

# Concurrent batches use the cores better than the parallel ops of one batch.
SCORING_THREAD_COUNT = min((os.cpu_count() or 1) + 1, 8)


def prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, producing the next one in a background thread."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item


def map_concurrently[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int
) -> Iterator[R]:
    """Map in order. Unlike `Executor.map`, it reads only a few items ahead."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
