"""Makes many small nodes at once."""

ARRAY = {
    "zarr_format": 3,
    "node_type": "array",
    "shape": [2],
    "data_type": "uint8",
    "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2]}},
    "chunk_key_encoding": {"name": "default"},
    "fill_value": 0,
    "codecs": [{"name": "bytes"}],
}


def arrays(store, attributes):
    """Store an array, which is a dataset by itself, for each name."""
    store.store_meta_many(
        {f"{n}/zarr.json": ARRAY | {"attributes": a} for n, a in attributes.items()}
    )
