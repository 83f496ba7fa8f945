"""The `json` data type and the `vlen` codecs. zarr finds them by their entry points."""
