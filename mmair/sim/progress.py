"""Shows how far a long run has come: a bar in a terminal or a notebook, and lines in a log."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 2.0
LINE_SECONDS = 10.0


class Meter:
    def __init__(self, kernel: str, total: int) -> None:
        self._label, self._total = f"mmair: simulating {kernel}", total
        self._draws = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        self._due = time.monotonic() + (QUIET_SECONDS if self._draws else LINE_SECONDS)
        self._bar: Progress | None = None

    def update(self, done: int) -> None:
        if time.monotonic() < self._due:
            return
        if self._draws:
            self._bar = self._bar or self._start_bar()
            self._bar.update(self._bar.task_ids[0], completed=done)
        else:
            print(f"{self._label}: {done / self._total:.0%}", file=sys.stderr, flush=True)
            self._due += LINE_SECONDS

    def _start_bar(self) -> Progress:
        from rich.console import Console
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(self._label, total=self._total)
        bar.start()
        return bar

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
