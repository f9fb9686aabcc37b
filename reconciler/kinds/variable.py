"""Variable: a value for `${name}` in every task that is granted it."""

from reconciler.kinds.common.draft import Draft, grants_in
from reconciler.kinds.common.scheduling import SOME_TIME
from reconciler.kinds.common.values import BUILT_IN, check_name
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.language.dates import expand_dates
from reconciler.model.facts import Offer
from reconciler.model.findings import Fault
from reconciler.model.keys import variable_key
from reconciler.model.objects import Object


def _outline(obj: Object, settings: Settings) -> Outline:
    draft = Draft(obj, settings)
    check_name(draft, obj.name, "name")
    if obj.name.lower() in BUILT_IN:
        message = f"${{{obj.name}}} is built in, and cannot be redefined"
        draft.faults.append(Fault("parameter", message, "choose another name", field="name"))
    value: dict[str, object] = {"dev": "0", "prod": "0"}  # in place of a faulty one, so that its users are not blamed
    for env in value:
        field = env if env in obj.spec else "value"
        with draft.checking(field, code="parameter"):
            if isinstance(obj.spec[field], str):
                expand_dates(obj.spec[field], SOME_TIME)
            value[env] = obj.spec[field]
    draft.provides[variable_key(obj.name)] = Offer(value | {"name": obj.name}, owns=True, grants=grants_in(obj.spec))
    return Outline(draft.facts())


KIND = Kind(rank=1, outline=_outline)
