"""File: a saved query, or a resource for scripts. Publishing one only makes that version the live one."""

from typing import NotRequired

from reconciler.kinds.common.checks import exactly_one_of
from reconciler.kinds.common.facts_builder import FactsBuilder, grants_in, inherit_owner
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.model.facts import Provision, file_key
from reconciler.model.objects import Object
from reconciler.model.specs import Mapped, ObjectSpec, spec_of


class FileSpec(ObjectSpec):
    sql: NotRequired[str]
    content: NotRequired[str]
    grants: NotRequired[Mapped]


def _outline(obj: Object, settings: Settings) -> Outline:
    builder, spec = FactsBuilder(obj, settings), spec_of(obj, FileSpec)
    inherit_owner(builder)
    content = spec["content"] if "content" in spec else spec["sql"] + "\n"
    value = {"name": obj.name, "content": content}
    builder.provides[file_key(obj.id)] = Provision(value=value, grants=grants_in(spec))
    return Outline(builder.facts())


KIND = Kind(FileSpec, rank=1, outline=_outline, checks=(exactly_one_of("sql", "sql_file", "content", "path"),))
