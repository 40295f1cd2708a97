"""One status line that says what the program is doing, to which any layer can contribute.

Code names its work with `stage` or, if it can be counted, `progress_bar`, and adds a few words with
`report` or `tick`. These write nothing themselves, so they may stand in any loop, and they have no
effect unless a caller has turned the `display` on. A thread draws the line, which therefore keeps
moving during a long factorisation. The outermost stage is its headline, and inner ones follow:

    Inverting [###-------] 2/7 images, 01:10, 02:55 left: sampling, draw 48
"""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TextIO

from tqdm import tqdm

REDRAW_SECONDS = 0.5
# A file or a pipe gets a whole line each time. The first interval leaves a margin below 10 s. Once
# the run is old, the second holds, so that a day's job logs about 500 lines.
LOG_SECONDS, LATER_LOG_SECONDS, OLD_SECONDS = 8.0, 300.0, 1800.0


@dataclass
class Stage:
    """Work in progress. If it has a `total`, `done` of that many `unit`s are finished."""

    label: str
    total: int = 0
    unit: str = ""
    done: int = 0
    detail: str = ""
    ticks: dict[str, int] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._done_before, self._counted_at = self.done, self.began

    def update(self, count: int = 1) -> None:
        self.done, self._counted_at = self.done + count, time.monotonic()

    @property
    def count(self) -> str:
        return f"{self.done}/{self.total} {self.unit}{'s' * (self.total != 1)}"

    @property
    def elapsed(self) -> str:
        return tqdm.format_interval(time.monotonic() - self.began)

    def headline(self, bar: bool) -> str:
        if not self.total:
            return f"{self.label}, {self.elapsed}"
        meter = tqdm.format_meter(self.done, self.total, 0, ascii="-#", bar_format=" [{bar:10}]")
        text = f"{self.label}{meter * bar} {self.count}, {self.elapsed}"
        if self.done == self._done_before:
            return text
        each = (self._counted_at - self.began) / (self.done - self._done_before)
        left = self._counted_at + each * (self.total - self.done) - time.monotonic()
        return f"{text}, {tqdm.format_interval(left)} left" if left >= 1 else text

    def details(self) -> list[str]:
        return [self.detail, *(f"{name} {count}" for name, count in self.ticks.copy().items())]

    def clauses(self) -> list[str]:
        """The stage as a part of an outer one's line."""
        name = self.label[:1].lower() + self.label[1:]
        return [f"{name} {self.count}" if self.total else name, *self.details()]


class _Display:
    """Draws `stages` on standard error. The first is shown only while there is no other."""

    def __init__(self) -> None:
        self.stages, self.stream = [Stage("Working")], sys.stderr
        # A notebook is no terminal, yet it too obeys a carriage return.
        self.in_place = self.stream.isatty() or "ipykernel" in sys.modules
        self.lock, self.closed = threading.RLock(), threading.Event()
        self.paused = self.inside_line = False
        self._drawn, self._last_line = 0, time.monotonic()

    def status(self) -> str:
        idle, *named = self.stages
        first, *inner = named or [idle]
        clauses = [*first.details(), *(text for own in inner for text in own.clauses())]
        details = ", ".join(filter(None, clauses))
        return first.headline(self.in_place) + f": {details}" * bool(details)

    def keep_drawing(self) -> None:
        while not self.closed.wait(REDRAW_SECONDS):
            with self.lock:
                if not (self.paused or self.inside_line):
                    self._draw()

    def _draw(self) -> None:
        now = time.monotonic()
        old = now - self.stages[0].began > OLD_SECONDS
        if self.in_place:
            # A line that wrapped could not be drawn over.
            text = self.status()[: shutil.get_terminal_size((120, 1)).columns - 1]
            self._write("\r" + text.ljust(self._drawn))
            self._drawn = len(text)
        elif now - self._last_line >= (LATER_LOG_SECONDS if old else LOG_SECONDS):
            self.print(self.status())

    def print(self, line: str) -> None:
        with self.lock:
            self.erase()
            self._write(f"{line}\n")
            self._last_line = time.monotonic()

    def erase(self) -> None:
        with self.lock:
            if self._drawn:
                self._write(f"\r{' ' * self._drawn}\r")
                self._drawn = 0

    def _write(self, text: str) -> None:
        # A closed pipe or a full disk must not end the work.
        with suppress(OSError, ValueError):
            self.stream.write(text)
            self.stream.flush()


class _AboveStatus:
    """Passes other output on to `stream`, once the status line is out of its way."""

    def __init__(self, stream: TextIO, screen: _Display) -> None:
        self._stream, self._screen = stream, screen

    def write(self, text: str) -> int:
        with self._screen.lock:
            if text and (self._stream is self._screen.stream or self._stream.isatty()):
                self._screen.erase()
                self._screen.inside_line = not text.endswith("\n")
            return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


_current: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def display(shown: bool = True) -> Iterator[None]:
    """Show the stages within, unless an outer caller does so already."""
    if not shown or _current.get():
        yield
        return
    screen = _Display()
    with ExitStack() as undo:
        undo.callback(_current.reset, _current.set(screen))
        if screen.in_place:
            streams: list[Any] = [_AboveStatus(own, screen) for own in (sys.stdout, sys.stderr)]
            undo.enter_context(redirect_stdout(streams[0]))
            undo.enter_context(redirect_stderr(streams[1]))
        (thread := threading.Thread(target=screen.keep_drawing, daemon=True)).start()
        try:
            yield
        finally:
            screen.closed.set()
            thread.join()
            screen.erase()


@contextmanager
def paused() -> Iterator[None]:
    """Leave the screen to other processes, and to any display that is turned on within."""
    screen, token = _current.get(), _current.set(None)
    if screen:
        screen.paused = True
        screen.erase()
    try:
        yield
    finally:
        _current.reset(token)
        if screen:
            screen.paused = False


@contextmanager
def progress_bar(label: str, total: int, shown: bool, unit: str, done: int = 0) -> Iterator[Stage]:
    """A stage of `total` units, which `update` counts. `shown` turns the display on for it.

    Directly inside a bar with the same label, it counts towards that one. An outermost stage leaves
    a line behind if it was counted, or if it took long.
    """
    with display(shown):
        own, screen = Stage(label, total, unit, done), _current.get()
        if screen is None or screen.stages[-1].label == label:
            yield screen.stages[-1] if screen else own
            return
        if len(outer := screen.stages) == 1:
            report("")
        screen.stages = [*outer, own]
        try:
            yield own
        finally:
            screen.stages = outer
        if len(outer) == 1 and (total or time.monotonic() - own.began > LOG_SECONDS):
            screen.print(f"{label}: {own.count if total else 'done'} in {own.elapsed}")


@contextmanager
def stage(label: str, shown: bool = False) -> Iterator[None]:
    """Name work that cannot be counted. This serves as a decorator too."""
    with progress_bar(label, 0, shown, ""):
        yield


def report(detail: str) -> None:
    """Say in a few words how far the innermost stage has got."""
    if screen := _current.get():
        screen.stages[-1].detail, screen.stages[-1].ticks = detail, {}


def tick(name: str) -> None:
    """Count one more `name` since the last `report`, in a loop whose length is not known."""
    if screen := _current.get():
        ticks = screen.stages[-1].ticks
        ticks[name] = ticks.get(name, 0) + 1
