"""The pages without a browser: a cookie, forms, and parsed replies."""

import httpx
from bs4 import BeautifulSoup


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
