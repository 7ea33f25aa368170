"""The package as users install it, away from the checkout."""

import ast
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from contextlib import closing
from importlib import metadata
from pathlib import Path

import pytest

from tests.support.gateways import Gateway, Provider, stored_calls
from tests.support.servers import Process
from tests.support.spans import call

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install(place, *requirements):
    venv.create(place)
    run(sys.executable, "-m", "pip", "--python", place / "bin/python", "install", "--no-compile", *requirements)
    return place / "bin"


@pytest.fixture
def source(tmp_path):
    """A repository of the files as they are now, committed or not."""
    copy = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules")
    )
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (("init",), ("add", "."), (*identity, "commit", "--message", "Everything")):
        run("git", *arguments, cwd=copy)
    return copy


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_serves_and_stores_a_call(origin, source, tmp_path):
    requirement = f"git+file://{source}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", source)
        (requirement,) = source.glob("dist/*.whl")
    commands = install(tmp_path / "installed", "--no-deps", requirement)
    shutil.rmtree(source)
    # The server's requirements are a gigabyte, so borrow them. This does not bring in the checkout.
    next(tmp_path.glob("installed/lib/*/site-packages")).joinpath("lent.pth").write_text(site.getsitepackages()[0])
    where = run(commands / "python", "-c", "import thinkmeter_service as it; print(it.__file__)", cwd="/")
    assert where.startswith(str(tmp_path / "installed"))
    with Process("--data", tmp_path / "data", command=commands / "thinkmeter") as service:
        service.send(call(request_model="gpt-5.5"))
        assert service.total("calls,unpriced_calls") == {"calls": 1, "unpriced_calls": 0}
        assert service.http.get("/ui/assets/style.css").headers["content-type"].startswith("text/css")


def test_without_the_server_extra_the_library_and_the_gateway_work(source, service, tmp_path):
    commands = install(tmp_path / "installed", "--constraint", ROOT / "constraints.txt", source)
    script = f"""
import thinkmeter
thinkmeter.instrument("{service.url}")
with thinkmeter.task("alone", policy=thinkmeter.Policy(id="plain", version="1")):
    pass
assert thinkmeter.flush()
"""
    run(commands / "python", "-c", script, cwd="/")
    assert service.total("tasks") == {"tasks": 1}
    for command, extra in (("serve", "[server]"), ("gateway", "[gateway]")):
        refused = subprocess.run([commands / "thinkmeter", command], capture_output=True, text=True)
        assert (refused.returncode, extra in refused.stderr) == (1, True)
    install(tmp_path / "installed", "--constraint", ROOT / "constraints.txt", f"{source}[gateway]")
    with (
        closing(Provider()) as provider,
        Gateway(service.url, provider, tmp_path, command=commands / "thinkmeter") as gateway,
    ):
        gateway.ask()
        assert [row["cost_usd"] for row in stored_calls(service)] == ["0.012"]


def test_every_package_that_we_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    library = project["project"]["dependencies"]
    gateway = library + project["project"]["optional-dependencies"]["gateway"]
    server = gateway + project["project"]["optional-dependencies"]["server"]
    needs = {"collector/thinkmeter": library, "collector/thinkmeter_gateway": gateway}
    # By file, because several distributions share the `google` and `opentelemetry` folders.
    files = {
        requirement: {str(file) for file in metadata.files(re.match(r"[\w.-]+", requirement)[0])}
        for requirement in server
    }
    undeclared = set()
    for package in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        declared = set().union(*map(files.get, needs.get(package, server)))
        for names in imports_in(ROOT / package):
            paths = [name.replace(".", "/") + ending for name in names for ending in (".py", "/__init__.py")]
            if not names[0].startswith("thinkmeter") and names[0].split(".")[0] not in sys.stdlib_module_names:
                undeclared |= {names[0]} if declared.isdisjoint(paths) else set()
    assert undeclared == set()


def imports_in(folder):
    """For each import, the modules that it may mean."""
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ([alias.name] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([node.module, f"{node.module}.{alias.name}"] for alias in node.names)
