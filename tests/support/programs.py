"""Real servers on 127.0.0.1, for the tests and the benchmarks: Postgres, S3 and zarrbase."""

import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from tests.support.forking import Forked


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(ready, process, log, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := ready()):
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            process.wait()
            raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()}")
        time.sleep(0.03)
    return result


def wait_for(ready, seconds=20):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.03)


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False, timeout=30).status_code == 200
    return False


def clean_environment(**extra):
    """This process's environment, less any real server, login or cloud account."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("ZARRBASE_", "AWS_"))}
    return kept | {"AWS_EC2_METADATA_DISABLED": "true"} | {k: str(v) for k, v in extra.items()}


class Program:
    stop_signal = signal.SIGTERM

    def launch(self, arguments, log, **options):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, arguments)), stdout=output, stderr=output, **options
            )

    def stop(self):
        self.process.send_signal(self.stop_signal)
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self):
        """It keeps its connections, and answers none."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Postgres(Program):
    stop_signal = signal.SIGINT

    @staticmethod
    def find():
        candidates = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
        candidates += filter(None, [shutil.which("initdb")])
        return Path(candidates[-1]).resolve().parent if candidates else None

    def __init__(self, *settings):
        self.settings = [f"--{setting}" for setting in settings]
        self.folder = Path(tempfile.mkdtemp(prefix="zarrbase-postgres-"))
        # Postgres refuses to run as root.
        self.options = {"cwd": self.folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        if "user" in self.options:
            shutil.chown(self.folder, "nobody")
        self.port = free_port()
        initdb = [self.find() / "initdb", "-D", "data", "-U", "test", "-A", "trust", "--no-sync"]
        subprocess.run(
            [*initdb, "-E", "UTF8", "--locale=C"], check=True, capture_output=True, **self.options
        )
        self.start()

    def start(self):
        arguments = [self.find() / "postgres", "-D", "data", "-p", self.port, "-h", "127.0.0.1"]
        self.launch([*arguments, "-k", "", *self.settings], self.folder / "log", **self.options)
        wait_until(self._is_up, self.process, self.log)

    def crash(self):
        """It ends with no checkpoint, and must recover from its log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def _is_up(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True
        return False

    def url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def new_database(self, options="LOCALE_PROVIDER icu ICU_LOCALE 'en'", template="template0"):
        """By default it sorts as people do and not by bytes, like most real databases."""
        name = "db_" + secrets.token_hex(6)
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {options}")
        return self.url(name)

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class S3(Program):
    bucket = "chunks"

    @staticmethod
    def find():
        return shutil.which("minio")

    def __init__(self, folder):
        (folder / "data" / self.bucket).mkdir(parents=True)
        self.folder, self.port = folder, free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.key, self.secret = "test", secrets.token_hex(12)
        self.start()

    def start(self):
        environment = clean_environment(
            MINIO_ROOT_USER=self.key,
            MINIO_ROOT_PASSWORD=self.secret,
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            HOME=self.folder,
        )
        arguments = [self.find(), "server", "--quiet", "--address", f"127.0.0.1:{self.port}"]
        self.launch([*arguments, self.folder / "data"], self.folder / "log", env=environment)
        wait_until(lambda: answers(f"{self.endpoint}/minio/health/cluster"), self.process, self.log)

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }

    def put_marker(self, url):
        """An empty object whose name ends in a slash, which obstore cannot write."""
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{self.key}:{self.secret}"]
        empty = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", "PUT", "--data", ""]
        target = url.replace("s3:/", self.endpoint)
        subprocess.run(["curl", "-fsS", "--noproxy", "*", *signed, *empty, target], check=True)

    def new_prefix(self):
        return f"s3://{self.bucket}/{secrets.token_hex(6)}"


class Zarrbase(Program):
    """`zarrbase serve`, with its data and its user's saved logins in `folder`.

    With no `program`, it is forked where `is_forked`, and else started as a user would.
    """

    is_forked, derives = False, True

    def __init__(self, folder, *arguments, token="", program=None, **environment):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.arguments = folder, arguments
        self.program = program or [sys.executable, "-m", "zarrbase"]
        self.is_forked &= program is None
        self.token = secrets.token_hex(16) if token == "" else token
        preset = {"ZARRBASE_ADMIN_TOKEN": self.token} if self.token else {}
        # Most tests have no use for the worker process, which a search that waits still starts.
        environment = {"ZARRBASE_DERIVE": self.derives} | environment
        self.environment = clean_environment(
            HOME=folder, XDG_CONFIG_HOME=folder / "config", **preset, **environment
        )
        self.start(0)

    def start(self, port=None):
        port = self.port if port is None else port
        arguments = ["serve", "--data", "data", "--port", port, *self.arguments]
        self.log, place = self.folder / "log", {"env": self.environment, "cwd": self.folder}
        if self.is_forked:
            self.log.write_text("")
            self.process = Forked(arguments, self.log, self.log, **place)
        else:
            self.launch([*self.program, *arguments], self.log, **place)
        found = wait_until(
            lambda: re.search(r"Serving at (\S+:(\d+)\S*)\n", self.log.read_text()),
            self.process,
            self.log,
        )
        self.url, self.port = found[1], int(found[2])
        wait_until(lambda: answers(f"{self.url}/healthz"), self.process, self.log)

    def pool_processes(self):
        """Those that draw previews, or run requests with large documents."""
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    def check(self):
        """Run `zarrbase check` on its data."""
        given = dict(zip(self.arguments, self.arguments[1:], strict=False))
        places = [word for o in ("--database", "--chunks") if o in given for word in (o, given[o])]
        return self.run("check", "--data", "data", *places)

    def run(self, *arguments, **options):
        """Run a command as the user who started the server."""
        if self.is_forked and not options:
            with (
                tempfile.NamedTemporaryFile("r") as out,
                tempfile.NamedTemporaryFile("r") as errors,
            ):
                command = Forked(arguments, out.name, errors.name, self.environment, self.folder)
                try:
                    code = command.wait(600)
                finally:
                    command.kill()
                return subprocess.CompletedProcess(command.args, code, out.read(), errors.read())
        return subprocess.run(
            [*self.program, *map(str, arguments)],
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            timeout=120,
            **{"text": True, **options},
        )
