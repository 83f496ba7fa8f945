"""Requests made from the OpenAPI spec, valid and not, never get a 5xx."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

HOOKS = Path(__file__).with_name("media.py")

# Without these, nearly every request would name something that is not there.
CONFIG = """
[dictionaries.paths]
values = ["", "lab", "lab/scan", "lab/old", "free"]
[dictionaries.keys]
values = ["lab/zarr.json", "lab/scan/zarr.json", "lab/scan/c/0", "lab/old/.zattrs"]
[dictionaries.names]
values = ["gain", "v1", "ana", "fix", "crew", "1", "2026-03-01"]

[parameters]
"path" = { dictionary = "paths", probability = 0.6 }
"under" = { dictionary = "paths", probability = 0.6 }
"body.path" = { dictionary = "paths", probability = 0.6 }
"body.source" = { dictionary = "paths", probability = 0.6 }
"key" = { dictionary = "keys", probability = 0.6 }
"body.name" = { dictionary = "names", probability = 0.5 }
"body.user" = { dictionary = "names", probability = 0.5 }
"body.team" = { dictionary = "names", probability = 0.5 }
"branch" = { dictionary = "names", probability = 0.3 }
"name" = { dictionary = "names", probability = 0.5 }
"""


@pytest.mark.slow
def test_no_request_gets_a_server_error(own_server, own_lab, tmp_path, size):
    root = zarr.create_group(own_lab.store("lab"))
    root.create_array("scan", data=np.arange(6), chunks=(2,))
    zarr.create_group(own_lab.store("lab/old"), zarr_format=2)
    own_lab.attrs("lab/scan")["gain"] = np.float32(0.1)
    own_lab.tag("lab", "v1")
    own_lab.create_user("ana")
    own_lab.create_team("crew")
    own_lab.branch("lab", "fix")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    options = {
        "--checks": "not_a_server_error,content_type_conformance,response_schema_conformance",
        "--phases": size("fuzzing", "coverage,fuzzing"),
        "--max-examples": size(2, 200),
        "--header": f"Authorization: Bearer {own_server.token}",
        "--seed": 0,
        "--warnings": "off",
        "--generation-database": "none",
        "--suppress-health-check": "all",
    }
    program = [Path(sys.executable).with_name("schemathesis"), "--no-color", "run"]
    given = [f"{name}={value}" for name, value in options.items()]
    for_hooks = {"SCHEMATHESIS_HOOKS": str(HOOKS), "OWN_TOKEN_ID": own_lab.tokens()[0].id}
    done = subprocess.run(
        [*program, f"{own_server.url}/openapi.json", *given],
        cwd=tmp_path,
        env=own_server.environment | {"NO_PROXY": "127.0.0.1"} | for_hooks,
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert own_lab.whoami().user == "admin"
    assert '"status": 5' not in own_server.log.read_text()
    assert own_server.check().returncode == 0
