"""Finds what to draw for a path: an array with its coordinates, or an OME-Zarr pyramid."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import node_documents, scopes
from zarrbase.catalog.read.node_documents import NodeDocuments
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.search import results
from zarrbase.catalog.search.matching import Matching
from zarrbase.conventions import cf, coordinates, ome
from zarrbase.errors import NoNodeError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server.previews import rulers
from zarrbase.server.previews.arrays import StoredArray
from zarrbase.server.previews.pictures import Channel
from zarrbase.server.previews.rulers import Ruler

_LISTED_CHANNELS, _FIRST_CHANNELS = 64, 4
_COLOURS = "00FF00", "FF00FF", "00A0FF", "FFFF00", "FF0000", "00FFFF"
_NUMBERS = "(@dtype like '%int%' or @dtype like 'float%' or @dtype like 'complex%')"
_MAIN = f"{_NUMBERS} and @size > 1 and not @name like '%bnds' and not @name like '%bounds'"


@dataclass(frozen=True, slots=True)
class Subject:
    """`levels` are an array, or a pyramid's arrays with the finest first.

    An image has its axes down and across as `plane`, and may have `channels` along `channel_axis`.
    `start` is the position to show first.
    """

    levels: list[StoredArray]
    rulers: list[Ruler]
    start: list[int]
    title: str = ""
    units: str = ""
    plane: tuple[int, int] | None = None
    channel_axis: int | None = None
    channels: list[Channel] = field(default_factory=list)
    has_labels: bool = False  # Its values name objects, and measure nothing.


@dataclass(frozen=True, slots=True)
class Finder:
    """Finds subjects, using only the nodes at or under `top` that the user may read."""

    catalog: Catalog
    scope: Scope
    top: str = ""

    def subject(self, path: str) -> Subject:
        """Return an array or an image, or else the largest array in a group. Raises NoNodeError."""
        node = self._nodes([path]).get(path)
        if node and node.structure.kind == "array":
            return self._of_array(path, node, False)
        if node and (found := self._of_image(path, node, None)):
            return found
        for main, own in self._nodes(self._largest(path)).items():
            return self._of_array(main, own, True)
        raise NoNodeError("there is no array of numbers here")

    def _largest(self, path: str) -> list[str]:
        database, rights = self.catalog.database, self.scope.user.rights
        matching = Matching.of(database, rights, _MAIN, path)
        asked = results.Search("-@size", ["coordinates", "standard_name", "units"], 20)
        found = list(map(json.loads, results.search(database, matching, asked).items))
        named = {name for node in found for name in cf.coordinates_in(node["attributes"])}

        def rank(node: dict[str, Any]) -> tuple[bool, int, str]:
            name = keys.name_of(node["path"])
            is_place = coordinates.kind_of(name, node["attributes"], False) is not None
            is_coordinate = is_place or name in named or node.get("dims") == [name]
            return is_coordinate, -prod(node["shape"]), node["path"]

        return [min(found, key=rank)["path"]] if found else []

    def _nodes(self, paths: list[str]) -> dict[str, NodeDocuments]:
        found: dict[str, NodeDocuments] = {}
        for path in (path for path in paths if keys.is_within(path, self.top)):
            with scopes.open_tree(self.catalog.database, self.scope, path, is_deep=False) as tree:
                found |= {own: node for own, node, _ in node_documents.of(tree, [path])}
        return found

    def _nearby(self, paths: list[str]) -> dict[str, NodeDocuments]:
        """Return those of some nodes that the user may read, and that lie within the branch."""
        found: dict[str, NodeDocuments] = {}
        for path in paths:
            with suppress(ZarrbaseError):
                found |= self._nodes([keys.clean_path(path)])
        return found

    def _of_array(self, path: str, node: NodeDocuments, with_pyramid: bool) -> Subject:
        for above, group in self._nearby(list(keys.ancestors_of(path))[-2:]).items():
            found = self._of_image(above, group, None if with_pyramid else path)
            if found and found.levels[0].path == path:
                return found
        array = StoredArray(self.catalog, self.scope, path, node)
        name = array.attributes.get("long_name")
        return Subject(
            [array],
            list(self._rulers(array)),
            [0] * len(array.shape),
            name[:200] if isinstance(name, str) else keys.name_of(path),
            rulers.symbol(array.attributes.get("units")),
        )

    def _rulers(self, array: StoredArray) -> Iterator[Ruler]:
        for number, (name, size) in enumerate(zip(array.dims, array.shape, strict=True)):
            ruler = Ruler(name or f"axis {number}")
            beside = keys.join(keys.parent_of(array.path), name or "")
            for path, node in self._nearby(
                [beside] if name and beside != array.path else []
            ).items():
                with suppress(Exception):  # Whatever is wrong with it, indexes will do.
                    coordinate = StoredArray(self.catalog, self.scope, path, node)
                    if coordinate.shape == (size,) and coordinate.dims == [name]:
                        (found := rulers.CoordinateRuler(ruler.name, coordinate)).label(0)
                        ruler = found
            yield ruler

    def _of_image(self, path: str, group: NodeDocuments, only: str | None) -> Subject | None:
        """Return an OME-Zarr image, or its level at the path `only`. None if there is no such."""
        if not (image := ome.image_in(group.attributes.plain)):
            return None
        wanted = {keys.join(path, level.path): level for level in image.levels}
        found = self._nearby([own for own in wanted if only in (None, own)])
        levels = [
            StoredArray(self.catalog, self.scope, own, node)
            for own, node in found.items()
            if node.structure.kind == "array"
        ]
        levels = [one for one in levels if len(one.shape) == len(image.axes) and all(one.shape)]
        if not levels or levels[0].path not in wanted or levels[0].dtype.kind not in "biuf":
            return None
        shape, first, axis = levels[0].shape, wanted[levels[0].path], image.channel_axis
        axes = zip(image.axes, first.scale, first.translation, strict=True)
        start = [size // 2 * (a.name == "z") for a, size in zip(image.axes, shape, strict=True)]
        subject = Subject(
            levels,
            [rulers.EvenRuler(a.name, a.unit, *at) if a.unit else Ruler(a.name) for a, *at in axes],
            start,
            plane=image.plane,
        )
        if image.has_labels and levels[0].dtype.kind in "iu":
            return replace(subject, has_labels=True)
        if (count := 1 if axis is None else shape[axis]) > _LISTED_CHANNELS:
            return subject
        channels = _channels(image.channels, count, levels[0])
        return replace(subject, channel_axis=axis, channels=channels)


def _channels(given: list[ome.Channel], count: int, array: StoredArray) -> list[Channel]:
    """Return an image's channels, with distinct colours where it gives none."""
    if len(given) != count:
        given = [ome.Channel(None, None, True, None)] * count
    if count == 1 and given[0].name is given[0].colour is None:
        return []
    has_colours = count == 1 or len({one.colour for one in given}) > 1
    is_rgb = count == 3 and array.dtype == np.uint8
    palette = ("FF0000", "00FF00", "0000FF") if is_rgb else _COLOURS
    shown = [n for n, one in enumerate(given) if one.is_active][:_FIRST_CHANNELS] or [0]
    # Many writers give a type's whole range, in which real data is black.
    whole = {(0, 1), (0, 2**16 - 1), (-(2**15), 2**15 - 1), (0, 2**32 - 1), (-(2**31), 2**31 - 1)}
    return [
        Channel(
            one.name or f"Channel {n}",
            one.colour if has_colours and one.colour else palette[n % len(palette)],
            n in shown,
            None if one.window in whole else one.window,
        )
        for n, one in enumerate(given)
    ]
