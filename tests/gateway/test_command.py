"""A gateway that cannot start says why."""

import socket
import subprocess

import pytest

from tests.support.servers import COMMAND
from thinkmeter_gateway.command import main

DIGEST = "a" * 64


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--upstream=http://provider.test", "NAME=URL"),
        ("--upstream=own=provider.test:8000", "must be like https://host"),
        ("--upstream=own=http://provider.test:port", "must be like https://host"),
        ("--upstream=own=https://ann:SECRET@provider.test", "cannot have a password"),
        ("--upstream=own=https://provider.test?key=SECRET", "or a query"),
        ("--upstream=api=https://provider.test", "uses that name itself"),
        ("--upstream=own=https://a.test --upstream=Own=https://b.test", "given twice"),
        ("--endpoint=127.0.0.1:4318", "must begin with http://"),
        ("--host=", "needs a token"),
        ("--tokens=absent.toml", "absent.toml: No such file"),
        ("token --tokens=absent/tokens.toml", "No such file"),
        ("token --tokens=tokens.toml --tenant=", "--tenant takes a name"),
    ],
)
def test_bad_arguments(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        main(arguments.split())
    assert cause in str(stopped.value)
    assert "SECRET" not in str(stopped.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no [[tokens]]"),
        (f'[[tokens]]\nsha256 = "{DIGEST}"\ntennant = "acme"', "tokens[1].tennant: unknown key"),
        ('[[tokens]]\nsha256 = "SECRET"', "tokens[1].sha256"),
        (f'[[tokens]]\nsha256 = "{DIGEST}"\n[[tokens]]\nsha256 = "{DIGEST.upper()}"', "given twice"),
    ],
)
def test_bad_token_files(text, cause, tmp_path):
    (file := tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(SystemExit) as stopped:
        main(["--tokens", str(file)])
    assert cause in str(stopped.value)
    assert "SECRET" not in str(stopped.value)


def test_a_port_that_is_taken(books):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [COMMAND, "gateway", "--endpoint", books.url, "--port", str(taken.getsockname()[1])]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "address already in use" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
