"""The zarr Store, and the state that it tracks for zarr's handles in order to merge their edits.

A handle is a zarr array or group object. Its base is the metadata that it saw when it was opened,
and serves as the merge base of its edits. An absolute key or path starts at the catalog's root, and
not at the Store's.
"""
