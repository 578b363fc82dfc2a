"""Shows how far a long run has come: a bar in a terminal or a notebook, and lines in a log."""

from __future__ import annotations

import time

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

QUIET_SECONDS = 2.0
LINE_SECONDS = 10.0


class Meter:
    def __init__(self, kernel: str, total: int) -> None:
        console = Console(stderr=True)
        columns = *Progress.get_default_columns(), TimeElapsedColumn()
        self._bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._label, self._total = f"mmair: simulating {kernel}", total
        self._task = self._bar.add_task(self._label, total=total)
        self._draws = console.is_terminal or console.is_jupyter
        self._due = time.monotonic() + (QUIET_SECONDS if self._draws else LINE_SECONDS)

    def update(self, done: int) -> None:
        self._bar.update(self._task, completed=done)
        if time.monotonic() < self._due:
            return
        if self._draws:
            self._bar.start()
        else:
            self._bar.console.out(f"{self._label}: {done / self._total:.0%}", highlight=False)
            self._due += LINE_SECONDS

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
