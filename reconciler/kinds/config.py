"""Config: the repo's own settings, from reconcile.yaml."""

from collections.abc import Iterator

from reconciler.expressions.periods import zone_named
from reconciler.kinds.common.checks import ALERTS_CHECK, Data
from reconciler.kinds.common.facts_builder import FactsBuilder, default_connection
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.model import facts
from reconciler.model.diagnostics import DefinitionCheck, Violation
from reconciler.model.facts import Provision
from reconciler.model.objects import Object
from reconciler.model.specs import ConfigSpec, spec_of


def _outline(obj: Object, settings: Settings) -> Outline:
    builder, spec, zone = FactsBuilder(obj, settings), spec_of(obj, ConfigSpec), "UTC"
    with builder.checking("timezone"):
        zone = zone_named(spec["timezone"]).key
    # A setting holds only what other objects' facts depend on, so that a new admin refreshes nothing.
    defaults = {"connection": default_connection(builder), "timezone": zone}
    builder.provides[facts.REPO_DEFAULTS] = Provision(value=defaults, owns=True)
    if "sample_probability" in spec:
        builder.provides[facts.sampling_key()] = Provision(value=spec["sample_probability"])
    return Outline(builder.facts())


def _paths_stay_inside(data: Data) -> Iterator[Violation]:
    for index, path in enumerate(data.get("paths", ())):
        if path.startswith("/") or path.partition("/")[0] == "..":
            yield Violation(("paths", index), "an entry of `paths` leaves the root", "name a folder under the root")
        elif "*" in path:
            yield Violation(("paths", index), "`paths` takes folders, not patterns", "name the folder alone")


def _hosted_forge_has_an_address(data: Data) -> Iterator[Violation]:
    forge = data.get("forge", {})
    name = forge.get("type", "local")
    if name == "local":
        if "repo" in forge or "url" in forge:  # a forgotten `type` must not leave reviews to git's user.email
            yield Violation(("forge",), "the local forge has no `url` or `repo`", "set `type`, such as github")
        return
    if "repo" not in forge:
        yield Violation(("forge",), "`forge` has no `repo`", "add it, like `repo: acme/warehouse`")
    if "url" not in forge and name not in ("github", "gitlab"):
        fix = "add it, like `url: https://git.example.com`; only the types github and gitlab have a default"
        yield Violation(("forge",), "`forge` has no `url`", fix)


_CHECKS = (
    ALERTS_CHECK,
    DefinitionCheck(_paths_stay_inside, ("paths",)),
    DefinitionCheck(_hosted_forge_has_an_address, ("forge",)),
)
KIND = Kind(ConfigSpec, rank=0, outline=_outline, checks=_CHECKS)
