"""The page that a browser gets for a share link: what it shows, and how to open that."""

from fastapi import Request, Response

from zarrbase.catalog.read import node_documents, scopes
from zarrbase.catalog.read.listings import Child, Page
from zarrbase.catalog.write.search_index import outline_of
from zarrbase.formats import keys
from zarrbase.server.http.context import Context
from zarrbase.server.web import renderer


def page(request: Request, path: str, caller: Context, children: Page[Child]) -> Response:
    with scopes.open_tree(caller.database, caller.scope, path, is_deep=False) as tree:
        node = next((found for _, found, _ in node_documents.of(tree, [path])), None)
    outline = outline_of(node) if node else None
    raw = request.scope["raw_path"].decode("latin-1").rstrip("/")
    url = str(request.base_url.replace(path="/")).rstrip("/") + raw
    is_array = outline is not None and outline.kind == "array"
    snippets = {"zarr": f'import zarr\n\ndata = zarr.open({url!r}, mode="r")'}
    if outline and not is_array:
        snippets["xarray"] = (
            f'import xarray as xr\n\ndata = xr.open_datatree({url!r}, engine="zarr")'
        )
    return renderer.page(
        request,
        "shared",
        name=keys.name_of(path) or "Catalog",
        outline=outline,
        address=url,
        snippets=snippets,
        folders=[] if is_array else [one.name for one in children.items if one.type == "folder"],
        has_more=children.next is not None,
        rights=caller.rights,
    )
