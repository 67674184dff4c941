"""The command line, called in this process: a new interpreter for each case would take most of the time."""

import contextlib
import io
import json
from dataclasses import dataclass
from unittest import mock

from dflash_deploy._cli import main


@dataclass(frozen=True)
class Said:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *phrases):
        assert (self.status, self.out) == (2, ""), self.out
        for phrase in phrases:
            assert phrase in self.err, self.err


def cli(*arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch("sys.argv", ["dflash-deploy", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as ending:
            status = ending.code
    return Said(status, out.getvalue(), err.getvalue())
