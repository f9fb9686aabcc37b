"""An expression leaves its surroundings alone, and a plain one agrees with the arithmetic of `date`."""

import re
from datetime import timedelta

from reconciler.expressions.dates import expand_dates
from tests.fuzz.inputs import joined, moment, texts

SEEDS = [
    joined(text, "a")
    for text in (
        *("${bizdate}", "$[yyyyMMdd-7]", "${yyyy-MM-dd + 30}", "x_${yyyymm-1}_$[HH:mm:ss - 1/24/60]", "${yyyy-mm-01}"),
        *("$[yyyy-MM-ddTHH+1.5*2]", "${yyyy+9000}", "$[dd-1/0]", "${yyyy", "$[]", "${yyyy-12-31}"),
    )
]
_PLAIN = re.compile(r"\$([\[{])yyyy([-/]?)MM\2dd ?([+-]) ?([0-9]+)[\]}]")


def check(data):
    text, when = texts(data, 2)
    at = moment(when)
    try:
        expanded = expand_dates(text, at)
    except ValueError as error:
        assert " is not a date expression: " in str(error)
        return
    assert expand_dates(f"<{text}|{text}>", at) == f"<{expanded}|{expanded}>"
    if "${" not in text and "$[" not in text:
        assert expanded == text
    if plain := _PLAIN.fullmatch(text):
        opener, separator, sign, days = plain.groups()
        day = at.date() + timedelta(days=int(sign + days) - (opener == "{"))
        assert expanded == day.isoformat().replace("-", separator)
