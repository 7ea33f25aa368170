"""The Langfuse SDKs. Its exports share these rules."""

import msgspec

from thinkmeter.vocabulary import Digest, invocation_knobs
from thinkmeter_collector.dialects.corrections import finish_is_told_by_the_cap
from thinkmeter_collector.dialects.dialect import Dialect
from thinkmeter_collector.dialects.usage import usage_in_json
from thinkmeter_collector.wire import Failure, Fields, Record

IN_METADATA = {
    "finish_reason": "finish_word",
    "status": "metadata_status",
    "id": "metadata_id",
    "ls_provider": "provider",
}


def parameters_in_json(text: str) -> Fields:
    parameters = msgspec.json.decode(text)
    # It keeps only flat values, so an object may be JSON inside the JSON.
    for name, value in parameters.items():
        if isinstance(value, str) and value.startswith('{"'):
            parameters[name] = msgspec.json.decode(value)
    return invocation_knobs(msgspec.json.encode(parameters).decode()) | {"tier": parameters.get("service_tier")}


def cost_in_json(text: str) -> Fields:
    costs = msgspec.json.decode(text)
    return {"stated_cost_usd": costs["total"] if "total" in costs else sum(costs.values())}


def read_metadata(fields: Fields) -> None:
    """The metadata is also the user's own, so only values of the SDK's kind are taken."""
    if fields.get("metadata_id", "").startswith("resp_"):
        fields.setdefault("response_id", fields["metadata_id"])
    if fields.get("metadata_status") in ("completed", "incomplete"):
        fields.setdefault("finish_word", fields["metadata_status"])
    if "usage_cost_usd" in fields and "/" in fields.get("model", ""):
        fields.setdefault("provider", "openrouter")


def _prepare(record: Record, fields: Fields) -> None:
    if fields.get("vendor_operation") in ("span", "event"):
        del fields["vendor_operation"]
    if fields.get("level") == "ERROR" and record.failure is None:
        record.failure = Failure("", fields.get("error_message", ""))
    if "resource_environment" in fields:
        fields.setdefault("environment", fields["resource_environment"])
    read_metadata(fields)


_OF_OBSERVATION: dict[str, str | Digest] = {
    "type": "vendor_operation",
    "level": "level",
    "status_message": "error_message",
    "model.name": "model",
    "model.parameters": parameters_in_json,
    "usage_details": usage_in_json,
    "cost_details": cost_in_json,
    **{f"metadata.{key}": hint for key, hint in IN_METADATA.items()},
    "metadata.ls_max_tokens": "max_output_tokens",
}
DIALECT = Dialect(
    "langfuse-sdk",
    60,
    (finish_is_told_by_the_cap,),
    prepare=_prepare,
    seeks_twins=True,
    quotes_text=True,
    attributes={
        **{f"langfuse.observation.{name}": meaning for name, meaning in _OF_OBSERVATION.items()},
        "langfuse.user.id": "end_user",
        "langfuse.environment": "resource_environment",
    },
)
