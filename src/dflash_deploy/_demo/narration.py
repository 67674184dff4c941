"""What the demo shows: a spinner on a terminal, and plain lines when piped."""

import contextlib
import textwrap
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

Report = Callable[[str], None]

_INDENT = "  "


class Narrator:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self._spinner = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._task = self._spinner.add_task("", total=None)

    def say(self, text: str, style: str = "") -> None:
        self._console.print(text, style=style)

    def detail(self, text: str, style: str = "") -> None:
        """Print prose under a step, wrapped to the terminal."""
        for line in Text(text).wrap(self._console, self._console.width - len(_INDENT)):
            self._console.print(f"{_INDENT}{line.plain}".rstrip(), style=style, soft_wrap=True)

    def verbatim(self, text: str) -> None:
        """Print a path, a table or a file, whose lines must stay as they are."""
        self._console.print(textwrap.indent(text, _INDENT), soft_wrap=True)

    def hint(self, text: str) -> None:
        """Put a passing remark beside the spinner. Piped output goes without it."""
        self._spinner.update(self._task, description=text)

    @contextlib.contextmanager
    def step(self, title: str) -> Iterator[Report]:
        """Announce a step, and yield a function that reports its progress."""
        began = time.monotonic()
        self.say(f"\n{title}", "bold cyan")
        if self._console.is_interactive:
            self._spinner.reset(self._task, description="")
            with self._spinner:
                yield self.hint
        else:
            yield self.detail
        self.detail(f"done in {time.monotonic() - began:.0f} s", "dim")
