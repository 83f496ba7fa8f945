"""The parts of a preview, which a worker process returns to the page."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Axis:
    """A preview shows `length` of the `size` positions, from `start`."""

    name: str
    size: int
    start: int
    length: int

    @property
    def stop(self) -> int:
        return min(self.start + self.length, self.size)

    @property
    def last_start(self) -> int:
        return (self.size - 1) // self.length * self.length


@dataclass(frozen=True, slots=True)
class Picture:
    """A PNG `image` in base64, an SVG path as a `line`, or `rows` of text under a `header`.

    `ends` are the lowest and highest values on the scale. With no picture, `note` says why.
    """

    axes: list[Axis] = field(default_factory=list)
    drawn: list[Axis] = field(default_factory=list)
    image: str = ""
    line: str = ""
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    ends: tuple[str, str] | None = None
    note: str = ""
