"""The ClickHouse settings that we run with, fitted to what a server knows and allows."""

from collections.abc import Mapping

import msgspec

from thinkmeter_schema.errors import Invalid

Settings = Mapping[str, int | str]

REQUIRED: Settings = {
    # Acknowledged means stored, and a repeated block is ours to judge: the defaults for both changed in 26.2.
    "async_insert": 0,
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
    # A change to stored rows returns once every replica has made it.
    "mutations_sync": 2,
    "input_format_null_as_default": 1,
    "output_format_json_quote_64bit_integers": 0,
    # Sums keep the names of the columns that they add up.
    "prefer_column_name_to_alias": 1,
    "join_use_nulls": 0,
    "use_query_cache": 0,
    "use_query_condition_cache": 0,
    # Past one of a profile's limits, a statement must fail and not give a part of its result.
    **{
        f"{limit}_overflow_mode": "throw"
        for limit in ("distinct", "group_by", "join", "read", "result", "set", "sort", "timeout")
    },
    # Of two statements with one id, the later ends the earlier. Only pinned sessions repeat an id.
    "replace_running_query": 1,
}
_REQUIRED_ON_A_CLUSTER: Settings = {"insert_quorum": "auto", "insert_quorum_parallel": 1}
# Cloud's routing is best-effort, and a replica that we are moved to may not yet have what we wrote to the last.
_REQUIRED_ON_CLOUD: Settings = {"select_sequential_consistency": 1}
_REQUIRED_BEFORE_26_2: Settings = {"insert_deduplicate": 0}
_PREFERRED: Settings = {
    "max_partitions_per_insert_block": 0,
    # Collapsing and summing inside each insert finds nothing to do here, and took 40% of a round.
    "optimize_on_insert": 0,
    "output_format_json_escape_forward_slashes": 0,
    "max_query_size": 16_000_000,
    "replace_running_query_max_wait_ms": 30_000,
}
# One query may not take the process down. Large groupings and sorts go to disk instead.
_MEMORY_BYTES, _SPILL_BYTES = 1_500_000_000, 400_000_000


class ServerSetting(msgspec.Struct):
    """A row of `system.settings`, which shows the constraints of the user who asks."""

    name: str
    value: str
    min: str | None
    max: str | None
    readonly: int

    def nearest(self, wanted: int | str) -> str:
        """The allowed value that is closest to the wanted one."""
        if self.readonly:
            return self.value
        if isinstance(wanted, int):
            if self.max is not None and wanted > float(self.max):
                return self.max
            if self.min is not None and wanted < float(self.min):
                # Zero means no limit, and the smallest limit is the furthest from that.
                return self.min if wanted else self.max or self.value
        return str(wanted)


def allowed(wanted: Settings, known: Mapping[str, ServerSetting]) -> dict[str, str]:
    """Those of the settings that the server knows and lets us change, each within its bounds."""
    return {
        name: known[name].nearest(value) for name, value in wanted.items() if name in known and not known[name].readonly
    }


def for_connections(known: Mapping[str, ServerSetting], *, on_cluster: bool) -> dict[str, str]:
    required = dict(REQUIRED)
    if on_cluster:
        required |= _REQUIRED_ON_A_CLUSTER
    if "cloud_mode" in known and known["cloud_mode"].value == "1":
        required |= _REQUIRED_ON_CLOUD
    if "deduplicate_insert" not in known:
        required |= _REQUIRED_BEFORE_26_2
    locked = [
        f"{name} = {value} (it is held at {known[name].value})"
        for name, value in required.items()
        if name in known and known[name].nearest(value) != str(value)
    ]
    if locked:
        raise Invalid(
            f"Thinkmeter's figures depend on ClickHouse settings that this user may not change: {', '.join(locked)}. "
            "Allow them in the user's settings profile"
        )
    memory_bytes = int(known["max_memory_usage"].nearest(_MEMORY_BYTES)) or _MEMORY_BYTES
    spill_bytes = min(_SPILL_BYTES, _SPILL_BYTES * memory_bytes // _MEMORY_BYTES)
    memory = {
        "max_memory_usage": memory_bytes,
        "max_bytes_before_external_group_by": spill_bytes,
        "max_bytes_before_external_sort": spill_bytes,
    }
    return allowed({**required, **_PREFERRED, **memory}, known)
