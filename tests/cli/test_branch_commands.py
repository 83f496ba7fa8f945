import json

import numpy as np
import zarr


def test_a_correction_is_reviewed_merged_watched_and_undone(command, lab, path):
    def lines(*arguments):
        code, out, errors = command(*arguments)
        assert code == 0, errors
        return out.splitlines()

    zarr.create_group(lab.store(path)).create_array("t", data=np.arange(6), chunks=(2,))
    start = lab.revision()
    lines("branch", "create", path, "fix", "-m", "March")
    assert "March" in lines("branch", "list", path)[1]
    lines("attrs", "set", path, "gain", "0.5", "--type", "float32", "--branch", "fix")
    zarr.open_array(lab.store(path, branch="fix"), path="t")[2:] = -1
    changes = [f"{path}: gain = 0.5 (float32)", f"{path}/t: written at [2:6]"]
    assert lines("diff", path, "--branch", "fix") == changes
    assert lines("search", "gain = 0.5", "--under", path, "--branch", "fix", "--count") == ["1"]
    assert "not merged" in command("branch", "delete", path, "fix")[1]
    lines("attrs", "set", path, "gain", "1")
    code, _, errors = command("merge", path, "fix")
    assert (code, "the attribute 'gain'; changed by admin" in errors) == (1, True)
    lines("branch", "update", path, "fix", "--prefer", "branch")
    revision = lines("merge", path, "fix")[0].split()[-1].rstrip(".")
    assert f"merge fix into {path}" in lines("log", path)[0]
    assert lines("diff", path, start) == changes
    watched = lines("watch", path, "--after", start, "--timeout", 0, "--json")
    assert [json.loads(line)["kind"] for line in watched] == ["added", "changed", "written"]
    lines("revert", path, revision)
    assert lines("diff", path, start) == [f"{path}: gain = 1"]
    lines("branch", "delete", path, "fix")
    assert "has no event" in command("revert", path, start + 1)[2]
    assert command("revert", path, "last")[0] == 2
