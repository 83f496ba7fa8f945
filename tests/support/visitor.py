"""The pages without a browser: a cookie, forms, and parsed replies."""

import json

import httpx
from bs4 import BeautifulSoup

GROUP = {"zarr_format": 3, "node_type": "group"}
PATHS = "tbody th"


def groups(store, attributes):
    store.store_meta_many(
        {f"{n}/zarr.json".lstrip("/"): GROUP | {"attributes": a} for n, a in attributes.items()}
    )


def walk(visitor, url):
    while url:
        page = visitor.page(url)
        yield from map(text_of, page.select(PATHS))
        url = (page.select_one("a[rel=next]") or {}).get("href")


def editor(visitor, path, name):
    form = visitor.page(f"/browse/{path}", edit=json.dumps(name)).select_one("#editing form")
    return fields_of(form)


def hidden(form):
    return {field["name"]: field.get("value", "") for field in form.select("input")}


def fields_of(form):
    value = form.textarea.text.removeprefix("\n").replace("\n", "\r\n")  # As a browser sends it.
    return hidden(form) | {"value": value}


def parsed(reply):
    return BeautifulSoup(reply.text, "html.parser")


def text_of(element):
    return " ".join(element.get_text(" ").split())


class Visitor(httpx.Client):
    def __init__(self, url, token):
        super().__init__(base_url=url, trust_env=False, timeout=60)
        self.token, self.csrf = token, ""

    def __enter__(self):
        super().__enter__()
        if self.token:
            assert self.post("/sign-in", data={"token": self.token}).status_code == 303
            self.csrf = self.page("/").select_one("[name=csrf]")["value"]
        return self

    def page(self, url, status=200, **query):
        reply = self.get(url, params=query or None, follow_redirects=True)
        assert reply.status_code == status, text_of(parsed(reply))
        return parsed(reply)

    def texts(self, url, selector, **query):
        return list(map(text_of, self.page(url, **query).select(selector)))

    def submit(self, url, /, **form):
        return self.post(url, data={"csrf": self.csrf, **form})
