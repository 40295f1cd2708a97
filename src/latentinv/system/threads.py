"""Working on several observations at once, where one alone cannot fill the processor."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would mostly wait for the interpreter's lock.
MOST_WORKERS = 4


def each(
    function: Callable[[Item, torch.Generator], Result],
    items: Sequence[Item],
    generator: torch.Generator,
) -> list[Result]:
    """The results for all `items`, each with a random stream of its own, and without gradients.

    Factorisations of a few hundred rows gain little from torch's own threads.
    """
    device, threads = generator.device, torch.get_num_threads()
    seeds = torch.randint(2**62, (len(items),), generator=generator, device=device).tolist()
    workers = min(threads, len(items), MOST_WORKERS) if device.type == "cpu" else 1

    @torch.no_grad()
    def one(item: Item, seed: int) -> Result:
        return function(item, torch.Generator(device).manual_seed(seed))

    if workers < 2:
        return list(map(one, items, seeds))
    pool = ThreadPoolExecutor(
        workers, initializer=torch.set_num_threads, initargs=(threads // workers,)
    )
    try:
        return list(pool.map(one, items, seeds))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
