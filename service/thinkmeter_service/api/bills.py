"""Providers' bills, and how they stand against what was measured."""

import asyncio
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi import Query as Parameter

from thinkmeter_analysis.bills import imports
from thinkmeter_analysis.bills.files import MAX_BILL_BYTES
from thinkmeter_analysis.bills.listing import ListedBill, listed_bills
from thinkmeter_analysis.bills.reconcile import Reconciliation, reconcile
from thinkmeter_analysis.bills.standing import Standing
from thinkmeter_schema.times import EARLIEST, LATEST
from thinkmeter_service.api.common import CurrentService, Who, as_json, read_body, with_caveats
from thinkmeter_service.api.schemas import Caveats, Done, Rows, answers

router = APIRouter(tags=["Finance"])


@router.post("/bills", responses=answers(ListedBill))
async def import_bill(
    service: CurrentService,
    who: Who,
    request: Request,
    name: str = "bill",
    provider: Annotated[str, Parameter(description="For a plain sheet that does not say.")] = "",
    account: Annotated[str, Parameter(max_length=200, description="The account that the whole bill is for.")] = "",
    period: Annotated[Literal["day", "month", ""], Parameter(description="What a plain sheet's dates are for.")] = "",
    date_order: Literal["dmy", "mdy", ""] = "",
    decimal: Literal[".", ",", ""] = "",
) -> Response:
    """Import the bill in the body: CSV, XLSX, or saved pages of a cost API. It replaces the days that it covers."""
    content = await read_body(request, MAX_BILL_BYTES)
    options = imports.Options(provider, account, period or None, date_order or None, decimal or None)

    def store() -> ListedBill:
        service.reader.exact()
        return imports.import_bill(service.workspace, content, name, who, options)

    return as_json(await asyncio.to_thread(store))


@router.get("/bills", responses=answers(Rows[ListedBill]))
def bills(service: CurrentService) -> Response:
    """The imported bills, the latest first."""
    return as_json(Rows(listed_bills(Standing(service.workspace))))


@router.post("/bills/{id}/remove", responses=answers(Done))
def remove_bill(service: CurrentService, who: Who, id: str) -> Response:
    """Stop counting an imported bill. What it replaced counts again."""
    imports.remove_import(service.store, id, who)
    return as_json(Done())


@router.get("/reconciliation", responses=answers(Reconciliation, Caveats))
def reconciliation(service: CurrentService, first_day: date | None = None, last_day: date | None = None) -> Response:
    """Billed against measured, over these UTC days, both included. By default, over the months that have bills."""
    workspace = service.workspace.for_request(allow_partial=True)
    workspace.reader.exact()
    first, last = (day and min(max(day, EARLIEST.date()), LATEST.date()) for day in (first_day, last_day))
    return with_caveats(reconcile(workspace, Standing(workspace), first, last), workspace.reader)
