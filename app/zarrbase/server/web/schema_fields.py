"""What a dataset's page shows of its schemas: their fields, and what the dataset lacks."""

import json
from dataclasses import dataclass, field
from functools import reduce

from zarrbase.catalog.curation import validation
from zarrbase.query import fields
from zarrbase.schemas import properties
from zarrbase.schemas.properties import Property
from zarrbase.server.web.visits import Visit
from zarrbase.values.typed import Attributes


@dataclass(slots=True)
class SchemaField:
    """A field that is declared or at fault. `name` is the attribute that it is in, if known."""

    name: str | None
    declared: Property
    is_set: bool
    causes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class SchemaView:
    """`folders` are those whose schemas apply, and `fields` are by their names in a query."""

    folders: list[str]
    fields: dict[str, SchemaField]

    @property
    def is_valid(self) -> bool:
        return not any(one.causes for one in self.fields.values())

    def declared(self, name: str) -> Property:
        found = self.fields.get(fields.key_of("", name))
        return found.declared if found else Property()

    def choices(self, name: str) -> list[tuple[str, object]]:
        """Return each allowed value of an attribute, after its text for the editor."""
        return [(json.dumps(value), value) for value in self.declared(name).allowed]


def view_of(visit: Visit, path: str, attributes: Attributes) -> SchemaView:
    schemas, findings = validation.of_dataset(visit.database, visit.rights, path)
    found = {}
    for names, declared in properties.declared(tuple(one.text for one in schemas)).items():
        outer: object = attributes.plain
        for name in names[:-1]:
            outer = outer.get(name) if isinstance(outer, dict) else None
        if isinstance(outer, dict):
            is_set = names[-1] in outer
            found[reduce(fields.key_of, names, "")] = SchemaField(names[0], declared, is_set)
    for one in findings:
        found.setdefault(one.field, SchemaField(None, Property(), True)).causes.append(one.cause)
    return SchemaView([one.path for one in schemas], found)
