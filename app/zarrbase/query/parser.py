"""Parses query text into a query tree. docs/search.md describes the language."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from zarrbase import limits
from zarrbase.errors import QueryError
from zarrbase.query import conditions, fields, terms, tree
from zarrbase.query.fields import Field
from zarrbase.query.tree import And, Has, Not, Or, Query

_GRAMMAR = rf"""
    query: either?
    ?either: both (_OR both)*
    ?both: negation (_AND negation)*
    ?negation: _NOT negation -> negated | "(" either ")" | condition
    condition: field OPERATOR value -> compare
        | (NUMBER | INSTANT) OPERATOR field [OPERATOR value] -> bounds
        | field [NOT] _IN "(" (value ("," value)*)? ")" -> is_in
        | field [NOT] _LIKE TEXT -> like
        | field [NOT] _BETWEEN value _AND value -> between
        | _HAS "(" either ")" -> has
        | _INSIDE "(" either ")" -> inside
        | _EXISTS "(" field ")" -> exists
        | _WORDS "(" TEXT ")" -> words
    field: STRUCTURE POSITION? ("." step)* -> structure | step ("." step)* -> attribute
    step: (NAME | QUOTED_NAME) POSITION*
    ?value: NUMBER | INSTANT | TEXT | CONSTANT

    _OR.2: /or\b/i
    _AND.2: /and\b/i
    _NOT.2: /not\b/i
    NOT.2: /not(?=\s+(in|like|between)\b)/i
    _IN.2: /in\b/i
    _LIKE.2: /like\b/i
    _BETWEEN.2: /between\b/i
    _HAS.2: /has(?=\s*\()/i
    _INSIDE.2: /inside(?=\s*\()/i
    _EXISTS.2: /exists(?=\s*\()/i
    _WORDS.2: /text(?=\s*\()/i
    OPERATOR: /<=|>=|<>|!=|==|[=<>≤≥≠]/
    CONSTANT: /(?ai:true|false|null|nan|[+-]?inf)\b/
    INSTANT.2: /[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}(T[0-9:.]+(Z|[+-][0-9:]+)?)?(?![\w-])/
    NUMBER: /[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?(?![\w.-])/
    TEXT: /[eE]?'[^']*(''[^']*)*'|"[^"]*(""[^"]*)*"/
    NAME: /{fields.BARE_NAME}/
    QUOTED_NAME: /`[^`]*(``[^`]*)*`/
    STRUCTURE: /@\w*/
    POSITION: /\[(-(?!0+\]))?[0-9]{{1,9}}\]/
    %ignore /\s+/
"""
_CONSTANTS = {"true": terms.BOOLEAN + "1", "false": terms.BOOLEAN + "0", "null": terms.NULL}
# The wording of "expected ..." in a syntax error, for each token that the parser would accept.
_EXPECTED = {
    "NAME": "a field; put an odd name in `backticks`",
    "NUMBER": "a value, such as 4.2, 'text' or 2026-03-01",
    "TEXT": "text in quotes",
    "OPERATOR": "an operator such as =, <, in, between or like; put an odd name in `backticks`",
    "COMMA": "a comma or )",
    "RPAR": ")",
    "_AND": "and, or, or the end",
    "LPAR": "(",
}
_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "≠": "!="})
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ESCAPES = re.compile(r"\\(u[0-9a-fA-F]{4}|.?)", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")
_CONNECTIVE = re.compile(r"\(|\b(?:and|or|not)\b", re.IGNORECASE)
_MOST_CONNECTIVES = 10 * limits.QUERY_CONDITIONS
_TOO_MANY = f"the query is over the limit of {limits.QUERY_CONDITIONS} conditions"
_FIELD_END = "the end of the field; put an odd name in `backticks`"


type _Step = tuple[Token, tuple[int, ...]]  # A name, and the list positions after it.


class _Invalid(Exception):
    def __init__(self, position: int | None, reason: str) -> None:
        self.position, self.reason = position or 0, reason


def parse(text: str) -> Query:
    """Parse a query. The empty query matches every node. Raises QueryError."""
    # Count the operators first, since parsing a huge query would take seconds.
    if (
        len(text) > _MOST_CONNECTIVES
        and len(_CONNECTIVE.findall(_QUOTED.sub("", text))) > _MOST_CONNECTIVES
    ):
        raise QueryError.at(text, 0, _TOO_MANY)
    query: Query = _parse(text, "query")
    return query


def parse_field(text: str) -> Field:
    """Parse the name of a field. Raises QueryError."""
    field: Field = _parse(text, "field")
    return field


def _parse(text: str, start: str) -> Any:
    limits.check("the query", len(text), limits.QUERY_CHARACTERS, "characters")
    parser: Any = _parser().parse_interactive(text, start)
    try:
        return parser.resume_parse()
    except _Invalid as error:
        raise QueryError.at(text, error.position, error.reason) from None
    except (UnexpectedToken, UnexpectedCharacters) as error:
        is_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = len(text) if is_end else error.pos_in_stream or 0
        if isinstance(error, UnexpectedCharacters) and error.char in "'\"`":
            raise QueryError.at(text, position, "this quote is never closed") from None
        before = _QUOTED.sub("", text[:position])
        if text[position : position + 1] == ")" and before.count(")") >= before.count("("):
            raise QueryError.at(text, position, "this ) has no ( before it") from None
        if text[position : position + 1] == "[":
            raise QueryError.at(
                text, position, "expected a position, as in x[0] or x[-1]"
            ) from None
        accepted = parser.accepts()
        wanted = next((words for name, words in _EXPECTED.items() if name in accepted), _FIELD_END)
        raise QueryError.at(text, position, f"expected {wanted}") from None


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", start=["query", "field"], transformer=_Builder())


@v_args(inline=True)
class _Builder(Transformer[Token, Query]):
    def query(self, whole: Query | None = None) -> Query:
        return _bounded(whole or And(()))

    def either(self, *parts: Query) -> Query:
        return _bounded(tree.joined(Or, list(parts)))

    def both(self, *parts: Query) -> Query:
        return _bounded(tree.joined(And, list(parts)))

    def negated(self, part: Query) -> Query:
        return part.part if isinstance(part, Not) else Not(part)

    def compare(self, field: Field, operator: Token, value: Token) -> Query:
        sign = operator.translate(_SIGNS)
        return _at(value, lambda: conditions.compare(field, sign, _term(value)))

    def bounds(
        self, first: Token, before: Token, field: Field, after: Token | None, last: Token | None
    ) -> Query:
        sign = before.translate(_SIGNS)
        one = _MIRRORED.get(sign, sign), _term(first)
        if after is None or last is None:
            return _at(first, lambda: conditions.compare(field, *one))
        other = after.translate(_SIGNS), _term(last)
        return _at(after, lambda: conditions.bounded(field, one, other))

    def is_in(self, field: Field, negated: Token | None, *values: Token) -> Query:
        wanted = list(map(_term, values))
        found = _at(values[0], lambda: conditions.is_in(field, wanted)) if values else Or(())
        return conditions.present_but_not(field, found) if negated else found

    def like(self, field: Field, negated: Token | None, pattern: Token) -> Query:
        found = _at(pattern, lambda: conditions.like(field, _unquoted(pattern)))
        return conditions.present_but_not(field, found) if negated else found

    def between(self, field: Field, negated: Token | None, low: Token, high: Token) -> Query:
        last = _term(high)
        if last[0] == terms.INSTANT and len(high.strip("'\"")) == len("2026-03-31"):
            last = terms.end_of_day(last)
        found = _at(low, lambda: conditions.between(field, _term(low), last))
        return conditions.present_but_not(field, found) if negated else found

    def has(self, part: Query) -> Query:
        return _bounded(Has(part))

    def inside(self, part: Query) -> Query:
        return _bounded(conditions.inside(part))

    def exists(self, field: Field) -> Query:
        return conditions.exists(field)

    def words(self, text: Token) -> Query:
        return _at(text, lambda: conditions.has_words(_unquoted(text)))

    def structure(self, name: Token, *rest: Token | _Step) -> Field:
        known = [*fields.STRUCTURE, *sorted(fields.derived())]
        if name not in known:
            raise _Invalid(name.start_pos, f"expected one of {' '.join(known)}")
        steps = [part for part in rest if isinstance(part, tuple)]
        if steps and name in fields.STRUCTURE:
            raise _Invalid(steps[0][0].start_pos, f"{name} has no members")
        own = self.step(name, *(part for part in rest if isinstance(part, Token)))
        if own[1] and name not in fields.STRUCTURE:
            raise _Invalid(name.start_pos, f"the items of {name} have no positions")
        found = self.attribute(own, *steps)
        return replace(found, key=reduce(fields.key_of, found.names[1:], str(name)), names=())

    def step(self, name: Token, *positions: Token) -> _Step:
        return name, tuple(int(position[1:-1]) for position in positions)

    def attribute(self, *steps: _Step) -> Field:
        positions = tuple(own for _, own in steps)
        if len(steps) + sum(map(len, positions)) > limits.INDEXED_DEPTH:
            raise _Invalid(
                steps[0][0].start_pos, f"fields are indexed to {limits.INDEXED_DEPTH} levels"
            )
        names = tuple(_unquoted(n) if n.type == "QUOTED_NAME" else str(n) for n, _ in steps)
        return Field(reduce(fields.key_of, names, ""), fields.place_of(positions), names, positions)


def _bounded(query: Query) -> Query:
    """Check a subquery against the size limits as soon as it is built, and return it."""
    count, depth = tree.size_of(query)
    if count > limits.QUERY_CONDITIONS:
        raise _Invalid(0, _TOO_MANY)
    if depth > limits.QUERY_DEPTH:
        raise _Invalid(0, f"the query nests over the limit of {limits.QUERY_DEPTH} levels")
    return query


def _at(token: Token, make: Callable[[], Query]) -> Query:
    try:
        return make()
    except conditions.Meaningless as error:
        raise _Invalid(token.start_pos, str(error)) from None


def _unquoted(token: Token) -> str:
    def character(found: re.Match[str]) -> str:
        try:
            return str(json.loads(f'"{found[0]}"'))
        except ValueError:
            reason = r"e'...' takes the escapes of JSON, such as \n, \t, \\ and \u001b"
            raise _Invalid(token.start_pos, reason) from None

    if token[0] in "eE":
        return _ESCAPES.sub(character, token[2:-1].replace("''", "'"))
    return token[1:-1].replace(token[0] * 2, token[0])


def _term(value: Token) -> str:
    if value.lower() in _CONSTANTS:
        return _CONSTANTS[value.lower()]
    if value.type in ("TEXT", "INSTANT"):
        term, _ = terms.of_text(_unquoted(value) if value.type == "TEXT" else str(value))
    elif value.type == "NUMBER" and (math.isinf(float(value)) or len(value) > 400):
        term = terms.LARGE
    else:
        term = terms.of_number(int(value) if re.fullmatch(r"[+-]?\d+", value) else float(value))
    if value.type == "INSTANT" and term[0] != terms.INSTANT:
        raise _Invalid(value.start_pos, "there is no such date or time")
    if term == terms.LARGE:
        raise _Invalid(value.start_pos, "a value this large is not indexed")
    return term
