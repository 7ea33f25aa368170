"""`thinkmeter serve` on a small file system, which is mounted where only that process sees it."""

import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.servers import COMMAND, PROTOBUF, Process, free_port, wait_for
from tests.support.spans import call, request_body

UNSHARE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def on_small_disk(tmp_path):
    """Makes a command that mounts `tmp_path / "disk"`, runs some shell in it, and then is `thinkmeter`."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "tmpfs", str(disk)]
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, *mount], capture_output=True).returncode:
        pytest.skip("This system does not let us mount a tmpfs")

    def make(options, prepare=":"):
        script = tmp_path / "thinkmeter"
        inside = f'{shlex.join([*mount, "-o", options])} && cd {disk} && {prepare}; exec {COMMAND} "$@"'
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*UNSHARE, "sh", "-c", inside, "sh"])} "$@"\n')
        script.chmod(0o700)
        return str(script)

    return make


@pytest.mark.parametrize(
    ("options", "prepare"),
    [
        ("size=1m", "head -c 1048576 /dev/zero > filler"),
        ("size=64k", ":"),
        ("size=64m,nr_inodes=6", ":"),
        ("size=64m,nr_inodes=1", ":"),
    ],
    ids=["no space", "a little space", "a few inodes", "no inodes"],
)
def test_a_full_disk_at_start_is_named(on_small_disk, tmp_path, options, prepare):
    arguments = ["serve", "--port", str(free_port()), "--grpc-port", "0", "--data", tmp_path / "disk" / "store"]
    result = subprocess.run([on_small_disk(options, prepare), *arguments], capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert re.search(r"^Error: .*/disk/store( is full|: No space left on device)", result.stderr, re.MULTILINE)
    assert "Traceback" not in result.stderr


def test_a_disk_that_fills_is_named_and_the_service_goes_on_once_there_is_room(on_small_disk, tmp_path, capfd):
    with Process("--data", tmp_path / "disk" / "store", command=on_small_disk("size=64m")) as service:
        service.send(call())
        assert service.total("calls") == {"calls": 1}
        filler = Path(f"/proc/{service.process.pid}/root{tmp_path}/disk/filler")
        with suppress(OSError):
            filler.write_bytes(bytes(64 * 1024 * 1024))
        body = request_body([call()])
        refused = service.http.post("/v1/traces", content=body, headers=PROTOBUF)
        assert refused.status_code == 503
        assert "disk/store is full" in capfd.readouterr().err
        filler.unlink()
        wait_for(lambda: service.http.post("/v1/traces", content=body, headers=PROTOBUF).status_code == 200)
        assert service.total("calls") == {"calls": 2}
