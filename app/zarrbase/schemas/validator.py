"""Validates attributes against a schema that `acceptance` has passed, within a time limit."""

import json
import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from jsonschema import validators
from jsonschema.exceptions import ValidationError, best_match
from referencing import Registry

from zarrbase import limits
from zarrbase.errors import LimitError
from zarrbase.formats import labels
from zarrbase.query import fields
from zarrbase.schemas import instances, keywords
from zarrbase.schemas.keywords import Keyword
from zarrbase.values.typed import Attributes

_MOST_FAULTS, _DEEPEST = 100, 80
# With one of these, a schema may look into attributes that it does not name.
_WILDCARDS = re.compile(r'"patternProperties"|"additionalProperties": \{')


@dataclass(slots=True)
class Allowance:
    """The processor time that one request may spend on validation. Each node adds to it."""

    seconds: float = limits.VALIDATION_SECONDS


@dataclass(slots=True)
class _Run:
    """One validation. The wall clock is quicker to read, and says when to read the processor's."""

    deadline: float
    processor_deadline: float
    depth: int = 0


_run = ContextVar[_Run]("run")


class Validator:
    def __init__(self, text: str) -> None:
        self._text, schema = text, json.loads(text)
        draft = _limited_draft(keywords.draft_of(schema))
        # With `$schema`, jsonschema would go back to its own class.
        bare = {name: value for name, value in schema.items() if name not in ("$schema", "$id")}
        self._validator = draft(bare, registry=Registry(), format_checker=keywords.FORMATS)
        self._sees_all = bool(_WILDCARDS.search(text))

    def is_valid(self, attributes: Attributes, allowance: Allowance) -> bool:
        """Raises LimitError once the allowance is spent."""
        return not self._errors(attributes, allowance, 1)

    def faults(self, attributes: Attributes, allowance: Allowance) -> list[tuple[str, str]]:
        """Return the field and the cause of each fault. Raises LimitError as `is_valid` does."""
        errors = (best_match([e]) for e in self._errors(attributes, allowance, _MOST_FAULTS))
        return sorted({(_field_of(error), labels.cut(error.message, 300)) for error in errors})

    def _errors(self, found: Attributes, allowance: Allowance, most: int) -> list[ValidationError]:
        start = time.thread_time()
        allowance.seconds += limits.VALIDATION_MILLISECONDS / 1000
        _run.set(_Run(time.monotonic() + allowance.seconds, start + allowance.seconds))
        named = {
            n: t for n, t in found.types.items() if self._sees_all or json.dumps(n) in self._text
        }
        try:
            instance = instances.instance_of(Attributes(found.plain, named))
            return list(islice(self._validator.iter_errors(instance), most))
        except LimitError:
            raise
        except (ArithmeticError, ValueError, RecursionError) as error:
            return [ValidationError(f"it cannot be checked: {error}")]
        finally:
            allowance.seconds -= time.thread_time() - start


validator_of = lru_cache(maxsize=256)(Validator)


@cache
def _limited_draft(draft: Any) -> Any:
    limited = {name: _limited(one) for name, one in (draft.VALIDATORS | keywords.OWN).items()}
    return validators.extend(draft, limited)  # type: ignore[no-untyped-call]


def _limited(keyword: Keyword) -> Keyword:
    """Make a keyword keep to the time limit, and stop a schema that refers to itself for ever."""

    def run_keyword(*arguments: Any) -> Iterator[ValidationError]:
        run = _run.get()
        if time.monotonic() > run.deadline and time.thread_time() > run.processor_deadline:
            raise LimitError(
                f"checking the schema is over the limit of {limits.VALIDATION_SECONDS} seconds and "
                f"{limits.VALIDATION_MILLISECONDS} ms for each node; the schema must be simpler"
            )
        if run.depth > _DEEPEST:
            raise RecursionError("the schema's references nest too deeply")
        run.depth += 1
        found = list(islice(keyword(*arguments) or (), _MOST_FAULTS))
        run.depth -= 1
        return iter(found)

    return run_keyword


def _field_of(error: ValidationError) -> str:
    field = ""
    for step in error.absolute_path:
        field = f"{field}[{step}]" if isinstance(step, int) else fields.key_of(field, step)
    return field
