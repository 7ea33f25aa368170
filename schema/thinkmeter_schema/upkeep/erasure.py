"""Replace one user's or tenant's name with a random one, everywhere. No total changes."""

import secrets
from typing import Literal
from urllib.parse import urlencode

import msgspec

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.settle import Settler, rollups
from thinkmeter_schema.store.connection import Store, literal
from thinkmeter_schema.store.records import Records, audit

_ROWS_PER_ROUND = 100_000


def erase(store: Store, settler: Settler, dimension: Literal["user", "tenant"], name: str, by: str) -> tuple[str, int]:
    """The new name, and how many calls have it. Safe to repeat after an interruption."""
    unfinished, named = Records(store, "erasure", str), f"{dimension} = {literal(name)}"
    with settler.paused():
        # A second attempt must use the same new name, or one payer would become two.
        if (stand_in := unfinished.get(named)) is None:
            unfinished.put(named, stand_in := f"erased-{secrets.token_hex(4)}")
        calls, tasks = (store.value(f"SELECT sum(sign) FROM {table} WHERE {named}") for table in ("calls", "tasks"))
        store.update("spans", f"{dimension} = '{stand_in}'", named)
        # A row of no meaning in each trace makes the settler work that trace out again, from the changed spans.
        pieces = (calls + tasks) // _ROWS_PER_ROUND + 1
        for piece in range(pieces):
            chosen = f"WHERE {named} AND cityHash64(trace_id) % {pieces} = {piece}"
            store.run(
                "INSERT INTO spans (trace_id, role, started_us, ended_us) "
                "SELECT trace_id, 'touch', min(started_us), min(started_us) FROM ("
                f"SELECT trace_id, started_us FROM calls {chosen} "
                f"UNION ALL SELECT trace_id, started_us FROM tasks {chosen}"
                ") GROUP BY trace_id"
            )
            settler.catch_up()
        if any(store.value(f"SELECT sum(sign) FROM {table} WHERE {named}") for table in ("calls", "tasks")):
            raise Invalid(
                f"Some calls still have this {dimension}. If they are still arriving, stop them and erase again"
            )
        for table in ("calls", "tasks"):
            store.delete(table, named)
        if dimension == "tenant":
            rollups.rename_tenant(store, name, stand_in)
        _rename_in_records(store, dimension, name, stand_in)
        audit(store, by, "erase", dimension=dimension, now_named=stand_in, calls=calls)
        store.delete("records", f"kind = 'erasure' AND key = {literal(named)}")
    return stand_in, calls


def progress(store: Store) -> list[int]:
    """Changes whenever an erasure begins or ends."""
    ended = """kind = 'audit' AND position(body, '"action":"erase"') > 0"""
    return store.rows(f"SELECT uniqExactIf(key, kind = 'erasure'), uniqExactIf(key, {ended}) FROM records")[0]


def _rename_in_records(store: Store, dimension: str, name: str, stand_in: str) -> None:
    """In alerts' labels and links, silences, the audit trail, and the lines of closed statements."""

    def spellings(value: str) -> list[str]:
        quoted, in_link = msgspec.json.encode(value).decode(), urlencode({dimension: value})
        return [f'"{dimension}":{quoted}', f'&{in_link}"', f"&{in_link}&", f"[{quoted},"]

    *anywhere, in_closings = zip(spellings(name), spellings(stand_in), strict=True)
    places = [(pair, "kind != 'price_list'") for pair in anywhere]
    for (old, new), where in (*places, (in_closings, f"kind = 'closing' AND endsWith(key, '/{dimension}')")):
        change = f"body = replaceAll(body, {literal(old)}, {literal(new)})"
        store.update("records", change, f"{where} AND position(body, {literal(old)}) > 0")
