"""A small star schema, as definitions."""

from tests.support.kinds import define
from tests.support.team import table

ORDER_COLUMNS = "id int, day date, customer_id int, channel varchar(9), amount int"


def dimension(name="customer", **keys):
    own = {"target": f"dim.{name}", "source": "raw.customers", "key": "id", "attributes": ["country"]}
    return _defined("Dimension", name, own | keys)


def fact(name="sale", **keys):
    own = {"target": f"fct.{name}", "source": "raw.orders", "key": "id", "time": "day", "measures": ["amount"]}
    return _defined("Fact", name, own | {"attributes": ["channel"], "dimensions": {"customer": "customer_id"}} | keys)


def atomic(name="revenue", expression="sum(amount)", **keys):
    return _defined("Metric", name, {"type": "atomic", "fact": "sale", "expression": expression} | keys)


def derived(name, metric="revenue", **keys):
    return _defined("Metric", name, {"type": "derived", "metric": metric, "target": f"agg.{name}"} | keys)


def composite(name, expression, **keys):
    return _defined("Metric", name, {"type": "composite", "expression": expression, "target": f"agg.{name}"} | keys)


def _defined(kind, name, keys):
    """None leaves a key out."""
    return define(kind, name, **{key: value for key, value in keys.items() if value is not None})


RAW = {"orders": table("orders", ORDER_COLUMNS), "customers": table("customers", "id int, country varchar(9), age int")}
MODELS = {"customer": dimension(), "sale": fact(), "revenue": atomic()}
