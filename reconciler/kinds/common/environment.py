"""Who may read which of the host's environment variables. One that holds a Connection's secret follows its grants."""

from reconciler.kinds.common.draft import Draft, grants_in
from reconciler.model.connections import secret_references
from reconciler.model.facts import Need, Offer
from reconciler.model.keys import secret_variable_key


def guard_secret_variables(connection: Draft) -> None:
    """Put a Connection's grants on the environment variables that it reads secrets from."""
    for _, reference in secret_references(connection.spec):
        if "env" in reference:
            connection.provides[secret_variable_key(reference["env"])] = Offer(grants=grants_in(connection.spec))


def need_environment_variable(draft: Draft, name: str, field: str) -> None:
    """Record that an object reads a variable of the host.

    A password allows all that its login can do, so reading one takes the Connection's `write` grant.
    """
    if name.upper().startswith("RECONCILE_"):
        problem = f"it cannot read {name}, since the RECONCILE_ variables hold the forge's token and the masking key"
        draft.fault(problem, "give the value that it needs a variable of another name", field)
    draft.need(secret_variable_key(name), Need(absent="fine", access="write", field=field))
