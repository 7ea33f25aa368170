"""Providers' bills, and how they stand against what was measured."""

import asyncio
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi import Query as Parameter

from thinkmeter_analysis.bills import imports
from thinkmeter_analysis.bills.formats import MAX_BILL_BYTES
from thinkmeter_analysis.bills.reconcile import Reconciliation, reconcile
from thinkmeter_schema.times import EARLIEST, LATEST
from thinkmeter_service.api.common import (
    CurrentService,
    Who,
    as_json,
    read_body,
    with_caveats,
)
from thinkmeter_service.api.schemas import Caveats, Done, Rows, answers

router = APIRouter(tags=["Finance"])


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
