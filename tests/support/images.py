"""An OME-Zarr image whose levels can be told apart."""

import zarr


def ome_image(store, version):
    """Level n of the first channel has the value 10 * (n + 1), and the second channel has 255."""
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    levels = [
        {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [1, 2, s, s]}]}
        for n, s in enumerate((0.5, 1, 2))
    ]
    window = {"start": 0, "end": 255}
    channels = [
        {"label": name, "color": colour, "window": window}
        for name, colour in (("DAPI", "0000FF"), ("GFP", "00FF00"))
    ]
    own = {"multiscales": [{"axes": axes, "datasets": levels}], "omero": {"channels": channels}}
    is_old = version == "0.4"
    group = zarr.create_group(
        store, zarr_format=2 if is_old else 3, attributes=own if is_old else {"ome": own}
    )
    for n in range(3):
        shape, names = (2, 3, 2000 >> n, 4000 >> n), None if is_old else [*"czyx"]
        array = group.create_array(
            f"s{n}", shape=shape, chunks=(1, 1, 1000, 1000), dtype="u1", dimension_names=names
        )
        array[0, 1], array[1, 1] = 10 * (n + 1), 255
