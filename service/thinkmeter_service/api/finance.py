"""Prices, budgets, statements and bills."""

import asyncio
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi import Query as Parameter
from pydantic import Field

from thinkmeter.files import Section
from thinkmeter_analysis.bills import imports
from thinkmeter_analysis.bills.formats import MAX_BILL_BYTES
from thinkmeter_analysis.bills.reconcile import Reconciliation, reconcile
from thinkmeter_analysis.finance import forecast, statements
from thinkmeter_analysis.finance.price_lists import store_price_list
from thinkmeter_analysis.finance.repricing import Reprice
from thinkmeter_analysis.finance.statement_forms import Cells, StatementDocument, statement_document, statement_sheet
from thinkmeter_analysis.finance.unpriced import UnpricedModel, unpriced_models
from thinkmeter_analysis.finance.waterfall import Waterfall, waterfall
from thinkmeter_analysis.tabular import sheets
from thinkmeter_schema.store.records import AuditEntry, audit_trail
from thinkmeter_schema.times import EARLIEST, LATEST, parse_time
from thinkmeter_service.api.common import (
    CurrentService,
    QueryParameters,
    Who,
    as_json,
    download,
    read_body,
    with_caveats,
)
from thinkmeter_service.api.schemas import Caveats, Done, Rows, answers

router = APIRouter(tags=["Finance"])
_MAX_PRICE_LIST_BYTES = 32 * 2**20


@router.get("/unpriced", responses=answers(Rows[UnpricedModel], Caveats))
def unpriced(parameters: QueryParameters) -> Response:
    """The models without a price, each with the config lines that would give it one."""
    query = replace(parameters.query(), with_replay=True)
    return parameters.reply(Rows(unpriced_models(parameters.workspace(query), query)))


@router.get("/waterfall", responses=answers(Waterfall, Caveats))
def explain_change(parameters: QueryParameters, before_from: str = "", before_to: str = "") -> Response:
    """Why spend differs from an earlier period: by default, the one of the same length just before."""
    after = replace(parameters.query("before_from", "before_to"), with_replay=True)
    workspace = parameters.workspace(after)
    before, zone = after.previous(), workspace.reader.zone
    if before_from or before_to:
        before = after.between(parse_time("before_from", before_from, zone), parse_time("before_to", before_to, zone))
    return parameters.reply(waterfall(workspace, before, after))


@router.get("/budgets", responses=answers(Rows[forecast.BudgetOutlook]))
def budgets(service: CurrentService) -> Response:
    """This month's burn and forecast for each budget."""
    service.reader.exact()
    return as_json(Rows(forecast.budgets(service.workspace, datetime.now(UTC))))


@router.get("/statements/{month}", responses=answers(StatementDocument))
def statement(
    service: CurrentService,
    month: str,
    by: Literal["team", "tenant"] = "team",
    name: Annotated[str | None, Parameter(description="Only this team or tenant.")] = None,
    format: Literal["json", "csv", "xlsx", "parquet"] = "json",
) -> Response:
    """The statement for a local month, such as 2026-03."""
    service.reader.exact()
    made = statements.statement(service.workspace, month, by, name)
    if format == "json":
        return as_json(statement_document(made))
    columns, rows = statement_sheet(made)
    file_name = f"statement-{month}-{name or by}.{format}"
    return download(file_name, sheets.MEDIA_TYPES[format], sheets.write(format, columns, [rows]))


@router.post("/statements/{month}/close", responses=answers(Cells))
def close_month(service: CurrentService, who: Who, month: str) -> Response:
    """Freeze the month's statements. This cannot be undone; later changes appear as adjustments."""
    statements.close_month(service.workspace, month, who)
    return as_json(statement_document(statements.statement(service.workspace, month, "team")).total)


class Period(Section):
    start: str = Field(alias="from")
    end: str = Field(alias="to")


@router.post("/reprices", responses=answers(Reprice))
def preview_reprice(service: CurrentService, who: Who, period: Period) -> Response:
    """Start counting what today's prices would change. Nothing changes until it is applied."""
    zone = service.store.zone
    return as_json(
        service.repricing.preview(parse_time("from", period.start, zone), parse_time("to", period.end, zone), who)
    )


@router.get("/reprices/{id}", responses=answers(Reprice))
def reprice(service: CurrentService, id: str) -> Response:
    """Its state, progress and differences."""
    return as_json(service.repricing.get(id))


@router.post("/reprices/{id}/apply", responses=answers(Reprice))
def apply_reprice(service: CurrentService, who: Who, id: str) -> Response:
    """Apply a previewed reprice."""
    return as_json(service.repricing.apply(id, who))


class StoredPrices(msgspec.Struct):
    models: int


@router.post("/prices", responses=answers(StoredPrices))
async def update_prices(service: CurrentService, who: Who, request: Request) -> Response:
    """Use the genai-prices list in the body for new and unpriced calls."""
    published = await read_body(request, _MAX_PRICE_LIST_BYTES)
    return as_json(StoredPrices(await asyncio.to_thread(store_price_list, service.store, published, who)))


@router.post("/bills", responses=answers(imports.Import))
async def import_bill(
    service: CurrentService,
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
        service.reader.exact()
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


@router.get("/bills", responses=answers(Rows[imports.Import]))
def bills(service: CurrentService) -> Response:
    """The imported bills."""
    return as_json(Rows(list(imports.imports(service.store).all().values())))


@router.post("/bills/{id}/remove", responses=answers(Done))
def remove_bill(service: CurrentService, who: Who, id: str) -> Response:
    """Stop counting an imported bill."""
    imports.remove_import(service.store, id, who)
    return as_json(Done())


@router.get("/reconciliation", responses=answers(Reconciliation, Caveats))
def reconciliation(service: CurrentService, first_day: date = date.min, last_day: date = date.max) -> Response:
    """Billed against measured, over these UTC days, both included."""
    workspace = service.workspace.for_request(allow_partial=True)
    workspace.reader.exact()
    first, last = (min(max(day, EARLIEST.date()), LATEST.date()) for day in (first_day, last_day))
    return with_caveats(reconcile(workspace, first, last), workspace.reader)


@router.get("/audit", responses=answers(Rows[AuditEntry]))
def audit(service: CurrentService) -> Response:
    """Who did what, newest first."""
    return as_json(Rows(audit_trail(service.store)))
