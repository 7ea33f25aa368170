"""Prices, budgets, statements and bills."""

import asyncio
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi import Query as Parameter
from pydantic import Field

from thinkmeter.files import Section
from thinkmeter_analysis.bills import imports
from thinkmeter_analysis.bills.formats import MAX_BILL_BYTES
from thinkmeter_analysis.bills.reconcile import reconcile
from thinkmeter_analysis.finance import forecast, statements
from thinkmeter_analysis.finance.price_lists import store_price_list
from thinkmeter_analysis.finance.unpriced import unpriced_models
from thinkmeter_analysis.finance.waterfall import waterfall
from thinkmeter_analysis.tabular import sheets
from thinkmeter_schema.store.records import audit_trail
from thinkmeter_schema.times import EARLIEST, LATEST, parse_time
from thinkmeter_service.api.common import Asked, Running, Who, as_json, download, read_body

router = APIRouter(tags=["Finance"])
_MAX_PRICE_LIST_BYTES = 32 * 2**20


@router.get("/unpriced")
def unpriced(asked: Asked) -> Response:
    """The models without a price, each with the config lines that would give it one."""
    return asked.reply({"rows": unpriced_models(asked.workspace(), replace(asked.query(), with_replay=True))})


@router.get("/waterfall")
def explain_change(asked: Asked, before_from: str = "", before_to: str = "") -> Response:
    """Why spend differs from an earlier period: by default, the one of the same length just before."""
    workspace, after = asked.workspace(), replace(asked.query("before_from", "before_to"), with_replay=True)
    before, zone = after.previous(), workspace.store.zone
    if before_from or before_to:
        before = after.between(parse_time("before_from", before_from, zone), parse_time("before_to", before_to, zone))
    return asked.reply(waterfall(workspace, before, after))


@router.get("/budgets")
def budgets(service: Running) -> Response:
    """This month's burn and forecast for each budget."""
    service.settler.catch_up()
    return as_json({"rows": forecast.budgets(service.workspace, datetime.now(UTC))})


@router.get("/statements/{month}")
def statement(
    service: Running,
    month: str,
    by: Literal["team", "tenant"] = "team",
    name: Annotated[str | None, Parameter(description="Only this team or tenant.")] = None,
    format: Literal["json", "csv", "xlsx", "parquet"] = "json",
) -> Response:
    """The statement for a local month, such as 2026-03."""
    service.settler.catch_up()
    made = statements.statement(service.workspace, month, by, name)
    if format == "json":
        return as_json(made)
    columns, rows = statements.statement_sheet(made)
    file_name = f"statement-{month}-{name or by}.{format}"
    return download(file_name, sheets.MEDIA_TYPES[format], sheets.write(format, columns, [rows]))


@router.post("/statements/{month}/close")
def close_month(service: Running, who: Who, month: str) -> Response:
    """Freeze the month's statements. This cannot be undone; later changes appear as adjustments."""
    statements.close_month(service.workspace, month, who)
    return as_json(statements.statement(service.workspace, month, "team").total)


class Period(Section):
    start: str = Field(alias="from")
    end: str = Field(alias="to")


@router.post("/reprices")
def preview_reprice(service: Running, who: Who, period: Period) -> Response:
    """Start counting what today's prices would change. Nothing changes until it is applied."""
    zone = service.store.zone
    return as_json(
        service.repricing.preview(parse_time("from", period.start, zone), parse_time("to", period.end, zone), who)
    )


@router.get("/reprices/{id}")
def reprice(service: Running, id: str) -> Response:
    """Its state, progress and differences."""
    return as_json(service.repricing.get(id))


@router.post("/reprices/{id}/apply")
def apply_reprice(service: Running, who: Who, id: str) -> Response:
    """Apply a previewed reprice."""
    return as_json(service.repricing.apply(id, who))


@router.post("/prices")
async def update_prices(service: Running, who: Who, request: Request) -> Response:
    """Use the genai-prices list in the body for new and unpriced calls."""
    published = await read_body(request, _MAX_PRICE_LIST_BYTES)
    return as_json({"models": await asyncio.to_thread(store_price_list, service.store, published, who)})


@router.post("/bills")
async def import_bill(
    service: Running,
    who: Who,
    request: Request,
    name: str = "bill",
    provider: Annotated[str, Parameter(description="For a plain sheet that does not say.")] = "",
    account: Annotated[str, Parameter(description="The account that the whole bill is for.")] = "",
    date_order: Literal["dmy", "mdy", ""] = "",
    decimal: Literal[".", ",", ""] = "",
) -> Response:
    """Import the bill in the body: CSV, XLSX, or saved pages of a cost API."""
    content = await read_body(request, MAX_BILL_BYTES)

    def store() -> imports.Import:
        service.settler.catch_up()
        return imports.import_bill(
            service.workspace,
            content,
            name,
            who,
            provider=provider,
            account=account,
            date_order=date_order or None,
            decimal=decimal or None,
        )

    return as_json(await asyncio.to_thread(store))


@router.get("/bills")
def bills(service: Running) -> Response:
    """The imported bills."""
    return as_json({"rows": list(imports.imports(service.store).all().values())})


@router.post("/bills/{id}/remove")
def remove_bill(service: Running, who: Who, id: str) -> Response:
    """Stop counting an imported bill."""
    imports.remove_import(service.store, id, who)
    return as_json({})


@router.get("/reconciliation")
def reconciliation(service: Running, first_day: date = date.min, last_day: date = date.max) -> Response:
    """Billed against measured, over these UTC days, both included."""
    service.settler.catch_up()
    first, last = (min(max(day, EARLIEST.date()), LATEST.date()) for day in (first_day, last_day))
    return as_json(reconcile(service.workspace, first, last))


@router.get("/audit")
def audit(service: Running) -> Response:
    """Who did what, newest first."""
    return as_json({"rows": audit_trail(service.store)})
