"""`make test` takes the first few seeds of a long random test, and `make faults` takes them all."""

import os

IS_WHOLE = bool(os.environ.get("RECONCILE_TESTS_WHOLE"))


def seeds(few, every):
    return range(every if IS_WHOLE else few)
