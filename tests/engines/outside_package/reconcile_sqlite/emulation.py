"""What SQLite lacks: schemas within one file, column types that bind, and a few common functions."""

import hashlib
import re
import struct
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal

import sqlglot
from sqlglot import exp

_BITS = {"smallint": 16, "int": 32, "bigint": 64}


def flat_name(schema, name):
    """The table `raw.orders` is stored under that whole name."""
    return name if schema in ("main", "temp") else f"{schema}.{name}"


def with_flat_names(statement, schema_of=lambda name: "main"):
    """Only the names are edited, since printing the parsed statement would respell its types."""
    try:
        tree = sqlglot.parse_one(statement, "sqlite")
    except sqlglot.errors.SqlglotError:
        return statement  # SQLite says what is wrong
    ctes, edits = {cte.alias for cte in tree.find_all(exp.CTE)}, []
    for node in tree.find_all(exp.Table, exp.Column):
        schema = node.args.get("db")
        if isinstance(node, exp.Column):
            edits += [(schema.meta["start"], node.args["table"].meta["start"], "")] if schema else []
        elif isinstance(node.this, exp.Identifier) and (schema or node.name not in ctes):
            text = _quoted(flat_name(node.db or schema_of(node.name), node.name))
            if not node.alias and isinstance(node.parent, exp.From | exp.Join | exp.Update | exp.Delete):
                text += f" AS {_quoted(node.name)}"
            edits.append(((schema or node.this).meta["start"], node.this.meta["end"] + 1, text))
    for start, end, text in sorted(edits, reverse=True):
        statement = statement[:start] + text + statement[end:]
    return statement


def with_schema_names(query):
    """The reverse, for the query of a view."""
    return re.sub(r'"(\w+)\.(\w+)"(?: AS "\2")?', r"\1.\2", query)


def _quoted(name):
    return exp.to_identifier(name, quoted=True).sql("sqlite")


def stored_type(type):
    """One spelling for each type. `blob` converts nothing, so it stands for the unknown type of an expression."""
    type = re.sub(r"^TEXT\(", "varchar(", re.sub(r"^REAL\(", "decimal(", type))  # as sqlglot spells them for SQLite
    return "blob" if type.lower() in ("", "blob") else exp.DataType.build(type, "postgres").sql("postgres").lower()


def fitted(value, type):
    """A value as a database with strict types would store it. It raises where such a database would."""
    name, *sizes = re.split(r"[(,] ?", stored_type(type).removesuffix(")"))
    if value is None:
        return None
    if name in _BITS:
        whole = int(Decimal(value).to_integral(ROUND_HALF_UP))
        whole.to_bytes(_BITS[name] // 8, signed=True)  # which overflows
        return whole
    if name == "decimal" and len(sizes) == 2:
        return float(round(Decimal(str(value)), int(sizes[1])))
    if name in ("real", "double precision"):
        return struct.unpack("f", struct.pack("f", float(value)))[0] if name == "real" else float(value)
    if name in ("date", "timestamp"):
        moment = datetime.fromisoformat(value)
        return str(moment.date() if name == "date" else moment.replace(microsecond=0) if sizes == ["0"] else moment)
    return {"true": 1, "false": 0}.get(value, value) if name == "boolean" else value


def fitted_or_null(value, type):
    try:
        return fitted(value, type)
    except (ArithmeticError, ValueError):
        return None


FUNCTIONS = {
    "fitted": fitted,
    "fitted_or_null": fitted_or_null,
    "md5": lambda text: None if text is None else hashlib.md5(text.encode()).hexdigest(),
    "concat": lambda *texts: "".join(texts),
    "concat_ws": lambda separator, *texts: separator.join(text for text in texts if text is not None),
    "greatest": max,
    "least": min,
}
