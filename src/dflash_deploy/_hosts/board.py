"""What each host is doing: a table that is redrawn on a terminal, and plain lines when piped."""

from __future__ import annotations

import itertools
import re
import time
from dataclasses import dataclass
from datetime import timedelta

from rich.console import Console
from rich.filesize import decimal
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

_SECONDS_BETWEEN_LINES = 10
# A host's text must not move the cursor, or retitle the window.
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROLS.sub("", text)


@dataclass
class _Activity:
    step: str
    began: float
    printed: float
    detail: str = ""
    # The first count, and when it came. A resumed copy does not start from nothing.
    first: tuple[int, float] | None = None

    def count(self, done: int, total: int, unit: str | None) -> None:
        if unit != "bytes":
            self.detail = f"{done} of {total}" if total > 1 else ""
            return
        self.detail = f"{decimal(done)} of {decimal(total)}"
        if self.first is None:
            self.first = (done, time.monotonic()) if done else None
        elif done > self.first[0]:
            rate = (done - self.first[0]) / max(time.monotonic() - self.first[1], 0.001)
            self.detail += f", {decimal(int(rate))}/s, {timedelta(seconds=round((total - done) / rate))} left"

    def __str__(self) -> str:
        return f"{self.step}: {self.detail}" if self.detail else self.step


class Board:
    def __init__(self, is_quiet: bool) -> None:
        """A quiet board prints no steps into a pipe, so that cron has nothing to mail."""
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._prints_steps = not self._console.is_interactive and not is_quiet
        self._activities: dict[str, _Activity] = {}
        self.live = Live(console=self._console, get_renderable=self._table, transient=True, refresh_per_second=2)

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)

    def show(
        self, host: str, step: str, done: int | None = None, total: int | None = None, unit: str | None = None
    ) -> None:
        activity, step = self._activities.get(host), printable(str(step))
        if is_new := activity is None or activity.step != step:
            activity = self._activities[host] = _Activity(step, time.monotonic(), time.monotonic())
        assert activity is not None
        if done is not None and total:
            activity.count(done, total, unit)
        if self._prints_steps and (is_new or time.monotonic() - activity.printed > _SECONDS_BETWEEN_LINES):
            activity.printed = time.monotonic()
            self.say(f"{host}: {activity}")

    def clear(self, host: str) -> None:
        self._activities.pop(host, None)

    def _table(self) -> Table:
        columns = (
            Column(style="cyan", no_wrap=True, max_width=24),
            Column(no_wrap=True),
            Column(ratio=1, no_wrap=True),
        )
        table, activities = Table.grid(*columns, padding=(0, 1), expand=True), dict(self._activities)
        # The terminal echoes ^C. On a full line that would wrap, and leave a row behind.
        table.width = self._console.width - len("^C^C")
        room = max(1, self._console.height - 2)
        for host, activity in itertools.islice(activities.items(), room):
            minutes, seconds = divmod(int(time.monotonic() - activity.began), 60)
            table.add_row(Text(host), Text(f"{minutes}:{seconds:02}", "dim"), Text(str(activity)))
        if len(activities) > room:
            table.add_row("", "", f"and {len(activities) - room} more")
        return table
