"""Shows how far a long run has come: a bar in a terminal or a notebook, and lines in a log."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 2.0
LINE_SECONDS = 10.0


class Meter:
    def __init__(self, kernel: str, total: int) -> None:
        self._label, self._total = f"mmair: simulating {kernel}", total
        self._start, self._lines = time.monotonic(), 0
        self._bar: Progress | None = None

    def update(self, done: int) -> None:
        seconds = time.monotonic() - self._start
        if seconds < QUIET_SECONDS:
            return
        bar = self._bar = self._bar or self._make_bar()
        bar.update(bar.task_ids[0], completed=done)
        if bar.console.is_terminal or bar.console.is_jupyter:
            bar.start()
        elif seconds >= (self._lines + 1) * LINE_SECONDS:
            bar.console.out(f"{self._label}: {done / self._total:.0%}", highlight=False)
            self._lines += 1

    def _make_bar(self) -> Progress:
        # Importing rich takes longer than most runs do.
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        columns = *Progress.get_default_columns(), TimeElapsedColumn()
        bar = Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        )
        bar.add_task(self._label, total=self._total)
        bar.tasks[0].start_time = self._start
        return bar

    def close(self) -> None:
        if self._bar and self._bar.live.is_started:
            self._bar.stop()
