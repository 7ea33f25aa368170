"""No part of a password is printed, whatever it holds and however the address is wrong."""

import logging
import traceback
from contextlib import closing
from urllib.parse import quote

import pytest

from tests.support.clickhouse_server import ODD_PASSWORD, new_database
from tests.support.relay import relay, self_signed
from tests.support.servers import Api, free_port
from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_schema.store.connection import Store

# Every piece of a password here starts with Zq, or is the number 49.
AMBIGUOUS = [
    *(
        f"http://odd:Zq1{mark}Zq2@HOST/thinkmeter_1"
        for mark in ("/", "#", "?", "[", "]", "[Zq3]", "@Zq3/", "℀", "\udcff")
    ),
    *(f"http://odd:49{mark}Zq2@HOST" for mark in ("/", "#", "?", "?Zq3=")),
    "http://odd:/Zq1@HOST",
    "http://odd:Zq1",
    "http://odd:Zq1@127.0.0.1:port",
    "http://odd:Zq1@127.0.0.1:99999",
    "http://odd:Zq1@127.0.0.1:0",
    "http://odd:Zq1@[::1",
    "http://HOST?user=odd&password=Zq1&Zq2=Zq3",
    "http://odd:Zq1@HOST?Zq2=Zq3",
]
WRONG = [f"http://odd:Zq1{mark}Zq2@HOST" for mark in ("", "@", ":", "%", "%41", "%FF", " ", "\t", "é", "\\", "'")]
NOT_HTTP = ["odd:Zq1@HOST", "clickhouse://odd:Zq1@HOST", "http:odd:Zq1@HOST", "Zq1"]


def refusal(url, caplog):
    with caplog.at_level(logging.DEBUG), pytest.raises((Invalid, Unavailable)) as raised:
        Store(url=url)
    assert "zq" not in ("".join(traceback.format_exception(raised.value)) + caplog.text).lower()
    return str(raised.value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        *((url, "percent-encode") for url in AMBIGUOUS),
        *((url, "refused the user name or the password") for url in WRONG),
        *((url, "takes the server's HTTP address") for url in NOT_HTTP),
    ],
    ids=ascii,
)
def test_a_bad_address_is_explained_without_its_password(clickhouse, caplog, url, expected):
    message = refusal(url.replace("HOST", f"127.0.0.1:{clickhouse.port}"), caplog)
    assert expected in message
    assert "49" not in message


def test_a_percent_encoded_password_works(clickhouse):
    url = f"http://odd:{quote(ODD_PASSWORD, safe='')}@127.0.0.1:{clickhouse.port}/{new_database()}"
    with closing(Store(url=url)) as store:
        assert store.value("SELECT currentUser()") == "odd"


def test_a_server_that_cannot_be_reached_or_trusted_is_named(clickhouse, caplog, tmp_path):
    login, port = "odd:Zq1", free_port()
    assert f"127.0.0.1:{port}" in refusal(f"http://{login}@127.0.0.1:{port}", caplog)
    with relay(clickhouse.port, self_signed(tmp_path)[0]) as front:
        assert "CERTIFICATE_VERIFY_FAILED" in refusal(f"https://{login}@127.0.0.1:{front.port}", caplog)
        assert front.sent == []


def test_the_command_stops_with_one_line():
    url = f"http://odd:Zq1/Zq2@127.0.0.1:{free_port()}/thinkmeter"
    result = Api(0).command("serve", "--port", free_port(), "--grpc-port", 0, "--clickhouse", url)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "percent-encode" in result.stderr
    assert "Zq" not in result.stderr
