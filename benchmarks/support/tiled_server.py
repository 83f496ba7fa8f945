"""Tiled on the same Postgres, with its default settings."""

import secrets
import sys

from tiled.client import from_uri

from tests.support.programs import Program, answers, clean_environment, free_port, wait_until


class Tiled(Program):
    def __init__(self, folder, postgres):
        self.database_url = postgres.new_database()
        port, self.key = free_port(), secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{port}"
        arguments = [sys.executable, "-m", "tiled", "serve", "catalog", self.database_url, "--init"]
        arguments += ["--write", folder / "tiled", "--api-key", self.key, "--port", port]
        (folder / "tiled").mkdir()
        self.launch(arguments, folder / "tiled.log", env=clean_environment(HOME=folder))
        wait_until(lambda: answers(f"{self.url}/healthz"), self.process, self.log)

    def client(self):
        return from_uri(self.url, api_key=self.key)
