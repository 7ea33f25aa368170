"""Past calls from files. `thinkmeter import` reads the file, and uses these routes."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from fastapi import APIRouter, Request, Response
from pydantic import Field

from thinkmeter.files import Section
from thinkmeter_collector.imports.rows import DIALECTS, BatchOutcome, Calls, FormatName, rows_of
from thinkmeter_collector.limits import MAX_BODY_BYTES
from thinkmeter_collector.sources import mapping_for
from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_schema.names import clean_name
from thinkmeter_schema.upkeep import imports
from thinkmeter_schema.upkeep.imports import CallImport
from thinkmeter_service.api.common import CurrentService, Who, as_json, read_body
from thinkmeter_service.api.schemas import answers
from thinkmeter_service.service import Service

router = APIRouter(tags=["Imports"])
# Rounds that start at this size, and not at the usual one, keep the service under 1 GB.
_ROUND_SPANS = 60_000


class Beginning(Section):
    id: str = Field(pattern=r"^[0-9a-f]{12}$")
    name: str
    format: FormatName
    service: str
    dry_run: bool = False


class Plan(msgspec.Struct):
    is_imported: bool
    """All of this file is there already."""
    rules: list[tuple[str, str]]
    """From `[[sources]]`: pairs of a field and the column that gives it."""
    timezone: str


class Ending(Section):
    refused_rows: int = Field(ge=0)


class Ended(msgspec.Struct):
    stored_at: datetime
    """The figures hold the import once they are as of this time."""


class CallImports(msgspec.Struct):
    rows: list[CallImport]


@router.get("/imports", responses=answers(CallImports))
def list_imports(service: CurrentService) -> Response:
    """The files that were imported, the latest first."""
    return as_json(CallImports(imports.listed(service.store)))


@router.post("/imports", responses=answers(Plan))
def begin(service: CurrentService, who: Who, given: Beginning) -> Response:
    """Put a file on record, unless this is a dry run or all of it is there already."""
    is_imported = imports.is_done(service.store, given.id)
    if not (is_imported or given.dry_run):
        imports.begin(service.store, given.id, clean_name(given.name), given.format, who)
    mapping = mapping_for(service.config.sources, given.service, DIALECTS[given.format].scope)
    return as_json(Plan(is_imported, list(mapping.rules) if mapping else [], service.store.zone.key))


@router.post("/imports/calls", responses=answers(BatchOutcome))
async def add_calls(service: CurrentService, request: Request, dry_run: bool = False) -> Response:
    """Price a batch of an import's calls and, unless this is a dry run, store them."""
    body = await read_body(request, MAX_BODY_BYTES)
    return as_json(await asyncio.to_thread(_add_calls, service, body, dry_run))


def _add_calls(service: Service, body: bytes, dry_run: bool) -> BatchOutcome:
    try:
        given = msgspec.json.decode(body, type=Calls)
        rows, outcome = rows_of(given, service.ingest.terms())
    except (ValueError, RecursionError) as error:
        raise Invalid(f"The body is not a batch of calls: {error}") from None
    if not dry_run:
        imports.require_open(service.store, given.import_id)
        service.ingest.store(rows, outcome.calls + outcome.cache_hits).stored.result()
        if service.settler.leads and service.settler.progress().pending_spans >= _ROUND_SPANS:
            # It goes on without us.
            with suppress(Unavailable):
                service.settler.catch_up(timeout_s=0)
    return outcome


@router.post("/imports/{id}/end", responses=answers(Ended))
def end(service: CurrentService, id: str, given: Ending) -> Response:
    """Note that the whole file has been read."""
    imports.end(service.store, id, is_whole=not given.refused_rows)
    return as_json(Ended(datetime.now(UTC)))


@router.post("/imports/{id}/undo", responses=answers(CallImport))
def undo(service: CurrentService, who: Who, id: str) -> Response:
    """Remove all that an import brought."""
    return as_json(imports.undo(service.store, service.settler, id, who))
