"""Work on all cores. Threads suffice, because the core and the decoders release the interpreter."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order, so that sums repeat exactly. Few wait at a time, so memory stays flat."""
    threads = os.process_cpu_count() or 1
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 4 * threads:
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()


def with_progress[Item](items: Iterable[Item], label: str, total: int) -> Iterable[Item]:
    """Draws a bar if standard error is a terminal."""
    return tqdm(items, label, total, leave=False, disable=None, unit="")
