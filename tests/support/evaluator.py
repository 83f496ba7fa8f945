"""docs/search.md as plain Python over values, sharing no code with the product.

A query is ("and" | "or", a, b), ("not" | "has" | "inside", a), ("text", words), or
(operator, field, operand). A field is a list of (name, positions). `world` is the nodes that the
user may read, by path.
"""

import math
import re
import unicodedata
from datetime import UTC, date, datetime
from operator import ge, gt, le, lt

import numpy as np

ORDERS = {"<": lt, "<=": le, ">": gt, ">=": ge}
RANKS = ["boolean", "number", "instant", "text"]
ISO = re.compile(r"(\d{4}-\d\d-\d\d)(T[\d:]+)?(?:\.(\d+))?(Z|[+-]\d\d:\d\d)?")


def meaning(value):
    """The kind of a scalar, and what it is compared by."""
    if isinstance(value, bool | np.bool_):
        return "boolean", bool(value)
    if isinstance(value, int | np.integer):
        return "number", int(value)
    if isinstance(value, float | np.floating):
        return ("nan", 0) if math.isnan(value) else ("number", float(str(value)))
    if isinstance(value, np.datetime64):
        return "instant", int(value.astype("M8[ns]").astype("i8"))
    if isinstance(value, date):
        return meaning(value.isoformat())
    if isinstance(value, str) and (found := ISO.fullmatch(value)):
        moment = datetime.fromisoformat(found[1] + (found[2] or "T00") + (found[4] or "Z"))
        seconds = int(moment.astimezone(UTC).timestamp())
        return "instant", seconds * 10**9 + int((found[3] or "").ljust(9, "0"))
    if isinstance(value, str):
        return "text", value
    return ("null", 0) if value is None else ("other", id(value))


def is_list(value):
    return isinstance(value, list | tuple | np.ndarray)


def spread(value):
    if is_list(value) and len(value):
        return [leaf for item in value for leaf in spread(item)]
    return [value]


def values_of(node, field):
    found = [node]
    for name, positions in field:
        found = [v[name] for v in found if isinstance(v, dict) and name in v]
        for position in positions:
            found = [v[position] for v in found if is_list(v) and -len(v) <= position < len(v)]
        found = [leaf for value in found for leaf in spread(value)]
    return found


def words_of(text):
    plain = "".join(
        c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c)
    )
    return set("".join(c if c.isalnum() else " " for c in plain).split())


def texts_in(value):
    if isinstance(value, dict) or is_list(value):
        return [
            text
            for part in (value.values() if isinstance(value, dict) else value)
            for text in texts_in(part)
        ]
    return [value] if meaning(value)[0] == "text" else []


def is_like(value, pattern):
    if not isinstance(value, str | date | np.datetime64):
        return False
    text = value.isoformat() if isinstance(value, date) else str(value)
    parts = re.findall(r"\\.|.", pattern, re.DOTALL)
    regex = "".join({"%": ".*", "_": "."}.get(part) or re.escape(part[-1]) for part in parts)
    return bool(re.fullmatch(regex, text, re.DOTALL))


def is_below(path, folder):
    return path != folder and f"{path}/".startswith(folder and f"{folder}/")


def members(node, world):
    return [node, *(other for path, other in world.items() if is_below(path, node["@path"]))]


def is_dataset(node, world):
    """The rule of docs/datasets.md."""

    def is_closed(one):
        is_image = one["@kind"] == "group" and "ome" in one
        return one.get("zarrbase_dataset", is_image)

    def is_xarray_group(path):
        arrays = (one for p, one in world.items() if p and p.rpartition("/")[0] == path)
        is_group = path in world and world[path]["@kind"] == "group"
        return (
            is_group
            and world[path].get("zarrbase_dataset", True)
            and any(one.get("@dims") for one in arrays)
        )

    path = node["@path"]
    if "zarrbase_dataset" in node:
        return node["zarrbase_dataset"]
    if any(is_closed(one) for above, one in world.items() if is_below(path, above)):
        return False
    if node["@kind"] == "group":
        return is_closed(node) or is_xarray_group(path)
    return not (path and is_xarray_group(path.rpartition("/")[0]))


def matches(node, query, world, as_dataset=False):
    """`node` is a dict of its attributes and its `@` fields."""
    operator, *parts = query
    own = members(node, world) if as_dataset else [node]
    if operator in ("and", "or"):
        found = (matches(node, part, world, as_dataset) for part in parts)
        return (all if operator == "and" else any)(found)
    if operator == "not":
        return not matches(node, parts[0], world, as_dataset)
    if operator == "has":
        return any(matches(one, parts[0], world) for one in members(node, world)[1:])
    if operator == "inside":
        above = (one for path, one in world.items() if is_below(node["@path"], path))
        return any(one["@kind"] == "group" and matches(one, parts[0], world) for one in above)
    if operator == "text":
        worded = ("@path", "@ome")
        searched = [v for one in own for n, v in one.items() if n in worded or n[0] != "@"]
        return words_of(parts[0]) <= words_of(" ".join(texts_in(searched)))
    field, operand = parts
    values = [value for one in own for value in values_of(one, field)]
    if operator == "exists":
        return bool(values)
    if operator in ("!=", "not in", "not like", "not between"):
        positive = {"!=": "="}.get(operator, operator[4:]), *parts
        return bool(values) and not matches(node, positive, world, as_dataset)
    if field[0][0] == "@coords" and operator in ("between", "="):
        low, high = operand if operator == "between" else [operand] * 2
        ends = (values_of(one, field) for one in own)
        return any(pair and pair[0] <= high and pair[1] >= low for pair in ends)
    if operator == "between":
        (kind, low), (_, high) = map(meaning, operand)
        if kind == "instant" and len(operand[1]) == 10:
            high += 86_400 * 10**9 - 1
        return any(k == kind and low <= v <= high for k, v in map(meaning, values))
    if operator == "like":
        return any(is_like(value, operand) for value in values)
    if operator in ("=", "in"):
        return any(
            meaning(v) == meaning(o)
            for v in values
            for o in (operand if operator == "in" else [operand])
        )
    kind, bound = meaning(operand)
    return kind in RANKS and any(
        k == kind and ORDERS[operator](v, bound) for k, v in map(meaning, values)
    )


def in_order(nodes, values, descending):
    """The paths of `nodes`, sorted by the `values` of each."""
    ranks = {}
    for node in nodes:
        keys = [(RANKS.index(k), v) for k, v in map(meaning, values(node)) if k in RANKS]
        ranks[node["@path"]] = (max if descending else min)(keys, default=None)
    present = sorted(((rank, path) for path, rank in ranks.items() if rank), reverse=descending)
    return [path for _, path in present] + sorted(
        (p for p, rank in ranks.items() if not rank), reverse=descending
    )


def field_text(field):
    def name_text(name):
        return (
            name
            if re.fullmatch(r"@?[a-z]+", name) and name != "in"
            else "`" + name.replace("`", "``") + "`"
        )

    return ".".join(
        name_text(name) + "".join(f"[{p}]" for p in positions) for name, positions in field
    )


def literal_text(value):
    if isinstance(value, str):
        return (
            value
            if ISO.fullmatch(value) and len(value) % 2
            else "'" + value.replace("'", "''") + "'"
        )
    return "null" if value is None else str(value).lower()


def query_text(query):
    operator, *parts = query
    if operator in ("and", "or"):
        return "(" + f" {operator} ".join(map(query_text, parts)) + ")"
    if operator == "not":
        return f"not {query_text(parts[0])}"
    if operator in ("has", "inside"):
        return f"{operator}({query_text(parts[0])})"
    if operator == "text":
        return f"text({literal_text(parts[0])})"
    field, operand = field_text(parts[0]), parts[1]
    if operator == "exists":
        return f"exists({field})"
    if operator.endswith("between"):
        return f"{field} {operator} {' and '.join(map(literal_text, operand))}"
    if operator.endswith("in"):
        return f"{field} {operator} ({', '.join(map(literal_text, operand))})"
    return f"{field} {operator} {literal_text(operand)}"
