"""The web catalog's pages at 100,000 nodes, each beside the API call that has the same content."""

import json
from contextlib import closing
from http.client import HTTPConnection
from itertools import batched
from urllib.parse import urlencode

import numpy as np
import xarray as xr
import zarr

import zarrbase
from benchmarks.search import ARRAY, BESIDE_TILED, IN_A_CALL, SMALL, load, settle
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.timing import Timings, print_row
from tests.support.visitor import Visitor


def search(query, columns, sort="", **more):
    body = {"query": query, "sort": sort, "attributes": columns, "limit": 50, "datasets": True}
    asked = {"q": query, "sort": sort, **more}
    return f"/search?{urlencode(asked)}", "/api/v1/search", body | {"under": more.get("under", "")}


def browse(path, after=""):
    asked = urlencode({"path": path, "after": after, "limit": 100})
    return f"/browse/{path}?after={after}", f"/api/v1/nodes?{asked}", None


ROWS = {
    "search: equality": search(BESIDE_TILED["equality"][0], ["sample.batch"]),
    "search: two fields": search(BESIDE_TILED["two fields"][0], ["sample.element", "temperature"]),
    "search: text": search(BESIDE_TILED["text"][0], []),
    "search: all, sorted": search(
        "instrument = 'xrd'", ["instrument", "temperature"], "-temperature"
    ),
    "a gallery of 50": search("", [], under="maps", layout="gallery"),
    "browse: 1,000 folders": browse(""),
    "browse: 100 arrays": browse("run500"),
    "browse: the middle of 100,000 arrays": browse("flat", "a50000/"),
}
ALONE = {
    "facets of 50 matches": f"/facets?{urlencode({'q': BESIDE_TILED['equality'][0]})}",
    "facets of 10,000 matches": f"/facets?{urlencode({'q': "sample.element = 'Ni'"})}",
    "facets of everything": "/facets",
    "suggestions": "/suggestions",
    "recent datasets": "/recent",
    "a dataset's page": "/browse/maps/m07",
    "an array's page": "/browse/run500/scan7",
    "a preview of 2048 x 2048": "/preview/image",
    "its history": "/history/run500/scan7",
    "the whole history": "/history/",
}


def time_calls(timings, row, name, connection, url, headers, body=None, times=20):
    """Through http.client, which adds the least of its own."""

    def call():
        connection.request("POST" if body else "GET", url, body and json.dumps(body), headers)
        reply = connection.getresponse()
        assert reply.status == 200, url
        return reply.read()

    call()
    with timings.measure(row, name, per=times):
        return [call() for _ in range(times)][-1]


def time_pages(timings, name, server, rounds, rows, alone):
    with Visitor(server.url, server.token) as visitor:
        cookie = {"cookie": "=".join(*visitor.cookies.items())}
    bearer = {"authorization": f"Bearer {server.token}"}
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        for row, (page, api, body) in [*rows.items()] * rounds:
            html = time_calls(timings, row, f"{name}, page", connection, page, cookie)
            found = time_calls(timings, row, f"{name}, API", connection, api, bearer, body)
            shown = html.count(b"<tr><th><a") + html.count(b"data:image/webp")
            assert shown == len(json.loads(found)["items"]) > 0, row
        for row, page in [*alone.items()] * rounds:
            html = time_calls(timings, row, f"{name}, page", connection, page, cookie, times=2)
            assert b"no preview" not in html


def add_maps(timings, name, lab, server):
    """Add 50 datasets of noisy maps, and have their thumbnails drawn."""
    rng, lat, lon = np.random.default_rng(0), np.arange(-89.5, 90), np.arange(360.0)
    for number in range(50):
        values = np.cos(np.radians(lat))[:, None] + rng.normal(0, 0.2, (4, 180, 360))
        data = xr.Dataset({"t": (("time", "lat", "lon"), values)}, {"lat": lat, "lon": lon})
        zarrbase.to_zarr(data, lab.store(f"maps/m{number:02}"))
    with Visitor(server.url, server.token) as visitor:
        visitor.get("/preview/image")
        with timings.measure("drawing a thumbnail", f"{name}, page", per=50):
            assert all(visitor.get(f"/thumbnail/maps/m{n:02}").content for n in range(50))


def run(folder, postgres, s3, rounds):
    timings, (*rows, last) = Timings(), ROWS.items()
    for name in (POSTGRES, SQLITE):
        with contenders.start_server(name, folder, postgres) as server:
            lab = zarrbase.connect(server.url, server.token)
            load(Timings(), name, lab, range(SMALL))
            noise = np.random.default_rng(0).normal(size=(2048, 2048)).astype("f4")
            zarr.create_array(lab.store("image"), data=noise, chunks=(512, 512))
            add_maps(timings, name, lab, server)
            settle(*filter(None, [server.database_url]))
            time_pages(timings, name, server, rounds, dict(rows), ALONE)
            for some in batched(range(SMALL), IN_A_CALL, strict=False):
                lab.store("flat").store_meta_many({f"a{n:05}/zarr.json": ARRAY for n in some})
            settle(*filter(None, [server.database_url]))
            time_pages(timings, name, server, rounds, dict([last]), {})
    timings.print_medians()
    print_row("The page's time over the API's", POSTGRES, SQLITE)
    print_row(*["---"] * 3)
    for row in ROWS:
        pairs = (((row, f"{name}, page"), (row, f"{name}, API")) for name in (POSTGRES, SQLITE))
        print_row(row, *(timings.cost(*pair, 3) for pair in pairs))
    return timings.missed
