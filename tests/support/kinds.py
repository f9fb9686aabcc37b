"""Definitions rendered in memory, with no git."""

import json
from datetime import UTC, datetime
from functools import partial

from reconciler.environments import ENVIRONMENTS
from reconciler.index.analysis import Graph
from reconciler.kinds import kind_of
from reconciler.kinds.protocol import PublishContext, RunContext
from reconciler.model.objects import Directives
from reconciler.model.repo_state import value_of
from tests.support.planning import full_id, objects_of

AT = datetime(2026, 3, 1, 2, tzinfo=UTC)


def define(kind, name, **keys):
    return json.dumps({"kind": kind, "name": name, **keys})


class Defined:
    def __init__(self, **definitions):
        self.state = Graph.of(objects_of(definitions).values())

    def _ask(self, question, name, *arguments):
        obj = self.state.object(full_id(name))
        assert obj.problems == ()
        return getattr(kind_of(obj), question)(obj, partial(value_of, self.state), *arguments)

    def job(self, name, at=AT, **context):
        return self._ask("run", name, RunContext(at, ENVIRONMENTS[context.pop("env", "prod")], **context))

    def timing(self, name):
        return self._ask("timing", name)

    def work(self, name, env="prod"):
        return self._ask("publish", name, PublishContext((), Directives(), None, AT, ENVIRONMENTS[env])).work
