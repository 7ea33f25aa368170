"""Keep bills. A line that two files share counts once, whichever came first."""

import hashlib
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import msgspec

from thinkmeter.pricing import to_pico, to_usd
from thinkmeter.providers import provider_name
from thinkmeter_analysis.bills.formats import read_bill
from thinkmeter_analysis.bills.lines import BillLine, model_key
from thinkmeter_analysis.tabular.cells import DateOrder, Separator
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records, audit

_COLUMNS = ("import_id", "provider", "account", "day", "kind", "model", "call_id", "amount_pico")
_MAKERS = {
    "gpt": "openai",
    "o1": "openai",
    "o3": "openai",
    "o4": "openai",
    "claude": "anthropic",
    "gemini": "gcp.gemini",
}


class Import(msgspec.Struct):
    id: str
    name: str
    format: str
    first_day: date
    last_day: date
    lines: int
    total_usd: Decimal
    imported_at: datetime
    imported_by: str


def imports(store: Store) -> Records[Import]:
    return Records(store, "bill", Import)


def import_bill(
    workspace: Workspace,
    content: bytes,
    name: str,
    by: str,
    *,
    provider: str = "",
    account: str = "",
    date_order: DateOrder | None = None,
    decimal: Separator | None = None,
) -> Import:
    format_name, lines = read_bill(content, date_order, decimal)
    _name_providers(workspace, lines, provider_name(provider))
    amounts: Counter[tuple[str, str, date, str, str, str]] = Counter()
    for line in lines:
        key = line.provider, account or line.account, line.day, line.kind, line.model, line.call_id
        # Rows for the parts of a day add up, but a call that is listed twice was billed once.
        amounts[key] = to_pico(line.amount_usd) + (0 if line.call_id else amounts[key])
    rows = sorted((*key, amount) for key, amount in amounts.items())
    # The id is of what the file says, so the same bill saved another way is the same import.
    import_id = hashlib.sha256(msgspec.json.encode(rows)).hexdigest()[:16]
    store = workspace.store
    if known := imports(store).get(import_id):
        return known
    days = [line.day for line in lines]
    total_usd = to_usd(amounts.total())
    made = Import(import_id, name[:200], format_name, min(days), max(days), len(rows), total_usd, datetime.now(UTC), by)
    store.insert("bill_lines", _COLUMNS, ((import_id, *row) for row in rows))
    imports(store).put(import_id, made)
    audit(store, by, "import bill", id=import_id, name=made.name, total_usd=total_usd)
    return made


def remove_import(store: Store, import_id: str, by: str) -> None:
    if (known := imports(store).get(import_id)) is None:
        raise NotFound(f"No import has the id {import_id!r}")
    imports(store).put(import_id, None)
    audit(store, by, "remove bill", id=import_id, name=known.name)


def _name_providers(workspace: Workspace, lines: list[BillLine], given: str) -> None:
    """For a plain sheet that does not say: the one provider that we saw serve the model, or else its maker."""
    unnamed = [line for line in lines if not line.provider]
    serving: dict[str, set[str]] = {}
    for row in workspace.rows(Query(("calls",), ("provider", "model"), with_replay=True)) if unnamed else ():
        serving.setdefault(model_key(row["model"] or ""), set()).add(row["provider"] or "")
    for line in unnamed:
        makers = {maker for start, maker in _MAKERS.items() if line.model.lower().startswith(start)}
        providers = {given} if given else (serving.get(model_key(line.model)) or makers) if line.model else set()
        if len(providers) == 1:
            (line.provider,) = providers
    everyone = {line.provider for line in lines} - {""}
    for line in unnamed:
        if not line.provider and len(everyone) == 1 and model_key(line.model) not in serving.keys() - {""}:
            (line.provider,) = everyone
        elif not line.provider and line.kind in ("usage", "fee"):
            raise Invalid(
                f"Cannot tell who billed {line.model or 'a line with no model'}. Add a provider column, or name one"
            )
