"""The routes of the HTTP API, one router for each resource."""

from zarrbase.server.api import (
    accounts,
    attributes,
    batches,
    branches,
    curation,
    folders,
    history,
    linked_files,
    maintenance,
    metadata,
    moves,
    plain_zarr,
    search,
    share_links,
    status,
    transactions,
)

ROUTERS = [
    module.router
    for module in (
        search,
        folders,
        transactions,
        branches,
        history,
        moves,
        curation,
        linked_files,
        accounts,
        maintenance,
        status,
    )
]
# These serve a request for each chunk or attribute. See http/plain_routes.py.
HOT_ROUTERS = [module.router for module in (batches, plain_zarr, attributes, metadata, share_links)]
