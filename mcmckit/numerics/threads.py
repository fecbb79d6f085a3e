"""Work on threads, with a progress bar, that stops cleanly on Ctrl-C or on an error."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import TypeVar

Job = TypeVar("Job")

cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)
"""Only the main thread hears Ctrl-C. It can pass that on to work begun in another thread by setting this event."""


def work_on_threads(
    take_turn: Callable[[], bool],
    threads: int,
    total: int,
    done: Callable[[], int],
    label: str | None,
    halt: Callable[[], None] = lambda: None,
) -> None:
    """Each thread calls `take_turn`, which should be short, until it returns False.

    The calling thread only waits, so it always hears Ctrl-C. It then calls `halt`, and raises once every
    thread has ended. With a label, it shows `done()` out of `total` as a bar.
    """
    stopping = threading.Event()

    def work() -> None:
        while not stopping.is_set() and take_turn():
            pass

    with contextlib.ExitStack() as stack:
        if label is not None:
            from tqdm.auto import tqdm

            bar = stack.enter_context(tqdm(total=total, desc=label, delay=0.3))
        pool = stack.enter_context(ThreadPoolExecutor(threads, "mcmckit"))
        try:
            running = {pool.submit(work) for _ in range(threads)}
            while running:
                ended, running = wait(running, timeout=0.1, return_when=FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                if (cancelled := cancellation.get()) and cancelled.is_set():
                    raise KeyboardInterrupt
                if label is not None:
                    bar.update(done() - bar.n)
        except BaseException:
            stopping.set()
            halt()
            raise


def run_jobs(work: Callable[[Job], None], jobs: Sequence[Job], threads: int, label: str | None) -> None:
    """Call `work` on each job, in any order. A long job can watch `cancellation`, which Ctrl-C or an error sets."""
    waiting, done, halted = iter(range(len(jobs))), [], threading.Event()

    def take_turn() -> bool:
        cancellation.set(halted)
        if (number := next(waiting, None)) is not None:
            work(jobs[number])
            done.append(number)
        return number is not None

    work_on_threads(take_turn, max(min(threads, len(jobs)), 1), len(jobs), done.__len__, label, halted.set)
