"""Kills an apply that runs in this process, at a chosen moment."""

import itertools
from contextlib import contextmanager, suppress

import pytest

from reconciler.ledger.ledger import Ledger
from reconciler.operations.interpreter import Interpreter
from reconciler.publishing import claims
from reconciler.running.builds.builder import Builder


class Killed(BaseException):
    pass


@contextmanager
def killed_at(moment, long_build_seconds):
    """The moments lie around each ledger write, the builds and the switch. Yields a list that a kill fills."""
    moments, kills = itertools.count(), []

    def pass_a_moment():
        if next(moments) == moment:
            kills.append(moment)
            raise Killed

    def mortal(write):
        def wrapped(*arguments):
            pass_a_moment()
            write(*arguments)
            pass_a_moment()

        return wrapped

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(claims, "_LONG_SECONDS", long_build_seconds)
        patch.setattr(Ledger, "save", mortal(Ledger.save))
        patch.setattr(Builder, "build", mortal(Builder.build))
        patch.setattr(Interpreter, "publish_steps", mortal(Interpreter.publish_steps))
        yield kills
