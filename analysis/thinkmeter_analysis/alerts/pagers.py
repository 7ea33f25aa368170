"""Services that open an incident and close it again, and what Apprise must be told for each."""

from typing import Any, NamedTuple
from urllib.parse import quote

import requests

from thinkmeter_analysis.alerts.states import SEVERITIES, Alert

OPSGENIE_SCHEMES = ("opsgenie", "jira")
"""Jira Service Management has the API of Opsgenie."""


class Pager(NamedTuple):
    key_option: str
    """The argument of Apprise's plugin that ties a resolution to its trigger."""
    severity_option: str = ""
    severities: tuple[str, ...] = ()
    """Its values for SEVERITIES."""


_PRIORITIES = ("P1", "P2", "P3", "P5")
_PAGERS = {
    "pagerduty": Pager("dedup", "severity", SEVERITIES),
    "opsgenie": Pager("alias", "priority", _PRIORITIES),
    "jira": Pager("alias", "priority", _PRIORITIES),
    "splunk": Pager("entity_id"),
    "victorops": Pager("entity_id"),
    "amonit": Pager("alias", "priority", _PRIORITIES),
    "firehydrant": Pager("dedup"),
    "goalert": Pager("dedup"),
    "goalerts": Pager("dedup"),
    "ilert": Pager("dedup", "priority", ("high", "high", "low", "low")),
    "incidentio": Pager("dedup"),
    "opsimate": Pager("dedup"),
    "opsimates": Pager("dedup"),
    "pagertree": Pager("thirdparty", "urgency", ("critical", "high", "medium", "low")),
    "signl4": Pager("external_id"),
    "squadcast": Pager("dedup", "priority", _PRIORITIES),
    "teampager": Pager("dedup"),
}


def is_pager(options: dict[str, Any]) -> bool:
    return options["schema"] in _PAGERS


def message_type(alert: Alert) -> str:
    """Apprise's word, from which the services without a severity option take theirs."""
    if alert.state == "resolved":
        return "success"
    return "failure" if alert.known_severity in ("critical", "error") else alert.known_severity


def incident_options(options: dict[str, Any], alert: Alert) -> dict[str, Any]:
    """A URL's options with the alert's key and severity. A severity in the URL stands, and a key becomes a prefix."""
    scheme = options["schema"]
    pager = _PAGERS[scheme]
    prefix = (options.get(pager.key_option) or "").strip("/")
    chosen = {
        pager.key_option: f"{prefix}-{alert.key}" if prefix else alert.key,
        "action": "map",
        "overflow": "upstream",
    }
    if pager.severity_option and not options.get(pager.severity_option):
        chosen[pager.severity_option] = pager.severities[SEVERITIES.index(alert.known_severity)]
    if scheme == "pagerduty":
        # It refuses a summary of over 1,024 characters, and cutting one can cost it its link.
        return options | chosen | {"overflow": "truncate", "click": options.get("click") or alert.link}
    if scheme in OPSGENIE_SCHEMES:
        # "map" would send nothing for an info. A request for each responder would count as repeats of the first.
        return options | chosen | {"action": "new", "batch": True}
    return options | chosen


def close_by_alias(scheme: str, plugin: Any, note: str) -> bool:
    """Apprise closes only by ids that it holds in memory, and reports success when it has none and sends nothing."""
    from apprise.plugins import jira, opsgenie

    alerts_url = (jira.JIRA_API_LOOKUP if scheme == "jira" else opsgenie.OPSGENIE_API_LOOKUP)[plugin.region_name]
    try:
        # The client that Apprise opened the alert with, so that the same proxy and certificates apply.
        response = requests.post(
            f"{alerts_url}/{quote(plugin.alias, safe='')}/close",
            params={"identifierType": "alias"},
            json={"source": plugin.app_id, "note": note},
            headers={"Authorization": f"GenieKey {plugin.apikey}"},
            verify=plugin.verify_certificate,
            timeout=plugin.request_timeout,
            allow_redirects=False,
        )
    except requests.RequestException:
        return False
    return response.status_code in (200, 202)
