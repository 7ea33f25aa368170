"""What the API's routes share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Depends, Request, Response
from fastapi import Query as Parameter
from fastapi.responses import StreamingResponse

from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.query import Query, parse_query
from thinkmeter_schema.reads.presenting import plain, to_json
from thinkmeter_service.service import Service


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Running = Annotated[Service, Depends(_service)]


def _who(request: Request) -> str:
    return str(request.scope.get("state", {}).get("who", "local"))


Who = Annotated[str, Depends(_who)]
"""The name of the token or person behind a request, for the audit trail."""


async def read_body(request: Request, most_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise Invalid(f"The file is larger than {most_bytes // 2**20} MiB")
    return bytes(body)


def download(name: str, media_type: str, chunks: Iterator[bytes]) -> Response:
    """The first chunk is made now, so that an early failure is an error and not a file cut short."""
    first = next(chunks, b"")
    plain_name = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)
    disposition = f"attachment; filename=\"{plain_name}\"; filename*=UTF-8''{quote(name.replace('/', '-'), safe='')}"
    return StreamingResponse(
        chain([first], chunks), media_type=media_type, headers={"content-disposition": disposition}
    )


def as_json(document: object, status: int = 200) -> Response:
    return Response(to_json(document), status, media_type="application/json")


@dataclass
class _Asked:
    """The range and filters of a request, on figures that are as fresh as it asked for."""

    request: Request
    start: Annotated[str, Parameter(alias="from", description="ISO 8601, inclusive. Local time if no offset.")] = ""
    end: Annotated[str, Parameter(alias="to", description="ISO 8601, exclusive.")] = ""
    time: Annotated[str, Parameter(description="Select calls by when they `started` or `ended`.")] = "started"
    replay: Annotated[bool, Parameter(description="Count replay traffic too.")] = False
    settled: Annotated[bool, Parameter(description="Answer at once from what is settled, which may lag.")] = False

    def query(self, *own_parameters: str) -> Query:
        """Every parameter that is not the route's own filters a dimension."""
        items = self.request.query_params.multi_items()
        return parse_query(
            [item for item in items if item[0] not in (*own_parameters, "settled")], _service(self.request).store.zone
        )

    def workspace(self) -> Workspace:
        workspace = _service(self.request).workspace
        if not self.settled:
            workspace.settler.catch_up()
        return workspace

    def reply(self, document: Any) -> Response:
        if self.settled:
            settler = _service(self.request).settler
            pending_spans = settler.pending_spans()
            document = plain(document) | {"as_of": settler.as_of, "pending_spans": pending_spans}
        return as_json(document)


Asked = Annotated[_Asked, Depends()]
