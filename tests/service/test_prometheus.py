"""A real Prometheus and a real Alertmanager, on loopback."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from tests.support.servers import answers, free_port, local_server, wait_for
from tests.support.spans import TEST_PRICES, call, task

CONFIGS = Path(__file__).parents[2] / "otel-config"
ALERTMANAGER = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
pytestmark = pytest.mark.skipif(
    not (os.environ.get("CI") or (ALERTMANAGER and shutil.which("prometheus") and shutil.which("promtool"))),
    reason="Prometheus and Alertmanager are not installed",
)


@contextmanager
def started(program, *arguments):
    address = f"127.0.0.1:{free_port()}"
    with subprocess.Popen(
        [program, f"--web.listen-address={address}", *arguments], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(lambda: answers(f"http://{address}/-/ready"))
            yield f"http://{address}"
        finally:
            process.kill()


def test_prometheus_scrapes_us_and_promtool_accepts_everything(service, tmp_path):
    tasks = [task(str(number), f'type "{number}"\\', at=time.time() - 20) for number in range(80)]
    service.send(
        *tasks, *(call(parent=parent, reasoning_tokens=250, has_output=True, effort="low") for parent in tasks)
    )
    # A scrape waits only briefly for settling, which a busy machine can outlast.
    assert service.total("calls") == {"calls": 80}
    text = service.http.get("/metrics").text
    assert text.count("\nthinkmeter_incomplete_rate_by_policy{") == 50
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    subprocess.run(["promtool", "check", "config", CONFIGS / "prometheus.yml"], check=True)
    rules = (CONFIGS / "prometheus-rules.yml").read_text()
    assert all(f"\n{name}" in text for name in set(re.findall(r"thinkmeter_\w+", rules)))
    config = (CONFIGS / "prometheus.yml").read_text().partition("alerting:")[0]
    (tmp_path / "prometheus.yml").write_text(config.replace("30s", "1s").replace("4318", str(service.port)))
    (tmp_path / "prometheus-rules.yml").write_text(rules)
    with started(
        "prometheus", f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"
    ) as url:
        query = {"query": "thinkmeter_reasoning_token_ratio"}
        (sample,) = wait_for(lambda: httpx2.get(f"{url}/api/v1/query", params=query).json()["data"]["result"])
    assert sample["value"][1] == "0.25"


def test_alertmanager_receives_firing_and_resolved(serve, tmp_path):
    received = []
    with local_server(lambda handler, body: received.append(json.loads(body)) or (200, {}, b"")) as hook:
        route = {"receiver": "hook", "group_wait": "0s", "group_interval": "1s"}
        receivers = [{"name": "hook", "webhook_configs": [{"url": hook, "send_resolved": True}]}]
        (tmp_path / "config.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
        options = (f"--config.file={tmp_path}/config.yml", f"--storage.path={tmp_path}", "--cluster.listen-address=")
        with started(ALERTMANAGER, *options) as url:
            rule = {"name": "slow", "metric": "p95_latency_ms", "group_by": ["level", "tag.plan"], "above": 5000}
            service = serve(prices=TEST_PRICES, alerting={"interval": "0.3s", "alertmanagers": [url], "rules": [rule]})
            service.service.start_jobs()
            service.send(call({"thinkmeter.tag.plan": "pro"}, at=time.time() - 10, seconds=9, effort="low"))
            wait_for(lambda: received)
            service.send(*(call({"thinkmeter.tag.plan": "pro"}, at=time.time() - 2, effort="low") for _ in range(99)))
            wait_for(lambda: received[-1]["status"] == "resolved")
    (alert,) = received[0]["alerts"]
    assert alert["status"] == "firing"
    assert alert["labels"].items() >= {"alertname": "slow", "level": "low", "tag_plan": "pro"}.items()
    assert "house-model" in alert["annotations"]["cause"]
    assert "/ui/latency?" in alert["generatorURL"]
