"""What a page asks a worker process to draw, and the picture that it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

type Tick = tuple[float, str]  # A share of the picture's width or height, and its label.


@dataclass(frozen=True, slots=True)
class View:
    """The part of an array to draw, in a picture of at most `width` pixels.

    `at` has an index for each dimension. Without it, a place with data is chosen. Each step of
    `zoom` halves the part that is shown. `channels` are those of an OME-Zarr image to overlay.
    """

    at: Sequence[int] | None = None
    zoom: int = 0
    channels: Sequence[int] | None = None
    width: int = 640


@dataclass(frozen=True, slots=True)
class Axis:
    """The array's dimension `number`, of whose `size` positions `length` are shown from `start`.

    `at` is the index that was asked for, and `label` the coordinate there, if there is one. If the
    axis `is_reversed`, its indexes run up or to the left.
    """

    number: int
    name: str
    size: int
    start: int
    length: int
    at: int
    label: str = ""
    title: str = ""
    ticks: list[Tick] = field(default_factory=list)
    is_reversed: bool = False

    @property
    def stop(self) -> int:
        return self.start + self.length


@dataclass(frozen=True, slots=True)
class Channel:
    """An image's channel. `contrast` has the values to show as black and as the full `colour`."""

    name: str
    colour: str
    is_shown: bool
    contrast: tuple[float, float] | None = None


@dataclass(frozen=True, slots=True)
class Picture:
    """A PNG `image` in base64, an SVG path as a `line`, or `rows` of text under a `header`.

    `drawn` are the axes down and across, and `size` is the width and height to show it at. `ends`
    are the lowest and highest values on the scale, and `value_ticks` mark a line's height. With no
    picture, `notes` say why.
    """

    axes: list[Axis] = field(default_factory=list)
    drawn: list[Axis] = field(default_factory=list)
    title: str = ""
    units: str = ""
    size: tuple[int, int] = (0, 0)
    zoom: int = 0
    most_zoom: int = 0
    image: str = ""
    line: str = ""
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    ends: tuple[str, str] | None = None
    value_ticks: list[Tick] = field(default_factory=list)
    channels: list[Channel] = field(default_factory=list)
    channel_axis: int | None = None
    scale_bar: Tick | None = None
    has_missing: bool = False
    unwritten: str = ""  # The fill value, if a part of the picture has no stored chunk.
    notes: list[str] = field(default_factory=list)
