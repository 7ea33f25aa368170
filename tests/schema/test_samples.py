"""A store and a backup of each stored format, which every later version must open whole. Never remake one."""

import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.servers import Process, wait_for

SAMPLES = sorted(Path(__file__).parents[1].glob("samples/format-*"))


def holds(found, expected):
    """A later version may add fields."""
    if isinstance(expected, dict):
        return all(holds(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return all(holds(*pair) for pair in zip(found, expected, strict=True))
    return found == expected


def assert_whole(service, sample):
    for path, expected in json.loads((sample / "answers.json").read_text()).items():
        found = service.http.get(f"/api/v1/{path}").json()
        assert holds(found, expected), (path, found)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_sample_opens_whole(sample, tmp_path):
    with tarfile.open(sample / "store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with Process("--data", tmp_path / "data") as service:
        assert_whole(service, sample)


@pytest.mark.on_server
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_sample_backup_restores_whole(sample, serve):
    service = serve()
    assert service.command("restore", sample / "backup.zip").returncode == 0
    assert_whole(service, sample)


def test_a_name_that_an_earlier_version_erased_leaves_the_disk(tmp_path):
    with tarfile.open(SAMPLES[0].with_name("format-2-damaged") / "store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")

    def holds_the_name():
        return subprocess.run(["grep", "-rqs", "Zq9xKv7Wp", tmp_path]).returncode == 0

    assert holds_the_name()
    with Process("--data", tmp_path / "data"):
        wait_for(lambda: not holds_the_name(), timeout_s=20)
