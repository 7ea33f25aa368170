import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.spans import TEST_PRICES

APPS = Path(__file__).parent / "apps"
_PRELUDE = """
import os, signal, sys, time, thinkmeter
from model import ask
thinkmeter.instrument()
def work(tenant="a"):
    with thinkmeter.task("work", tenant=tenant):
        ask()
"""


@pytest.fixture(scope="session")
def shared_service(start_service):
    service = start_service(prices=TEST_PRICES)
    yield service
    service.close()


class Programs:
    """Runs programs as one application, with a spool of its own and none of this machine's settings."""

    def __init__(self, service, folder):
        self.service, self.name, self.spool, self._started = service, uuid.uuid4().hex, folder / "spool", []
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "PYTHONPATH": str(APPS),
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "THINKMETER_ENDPOINT": service.url,
            "THINKMETER_SERVICE": self.name,
            "THINKMETER_SPOOL_DIR": str(self.spool),
        }

    def start(self, *command, **environment):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        environment = {name: str(value) for name, value in (self.environment | environment).items()}
        self._started.append(subprocess.Popen(list(map(str, command)), cwd=APPS, env=environment, **options))
        return self._started[-1]

    def script(self, text, **environment):
        """It can call `work(tenant)`, which is a task with one call."""
        return self.start("python", "-c", _PRELUDE + text, **environment)

    def calls_by(self, dimension="tenant"):
        rows = self.service.rows("calls", group_by=dimension, service=self.name)
        return {row[dimension]: row["calls"] for row in rows}

    def losses(self):
        return [loss["spans"] for loss in self.service.get("quality", service=self.name)["losses"]]

    def close(self):
        for process in self._started:
            with process, suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def programs(shared_service, tmp_path):
    programs = Programs(shared_service, tmp_path)
    yield programs
    programs.close()
