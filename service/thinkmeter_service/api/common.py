"""What the API's routes share."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi import Query as Parameter

from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query import Query, parse_query
from thinkmeter_schema.rows import plain, to_json
from thinkmeter_service.service import Service


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Running = Annotated[Service, Depends(_service)]


def as_json(document: object, status: int = 200) -> Response:
    return Response(to_json(document), status, media_type="application/json")


@dataclass
class _Asked:
    """The range and filters of a request, on figures that are as fresh as it asked for."""

    request: Request
    start: Annotated[str, Parameter(alias="from", description="ISO 8601, inclusive. Local time if no offset.")] = ""
    end: Annotated[str, Parameter(alias="to", description="ISO 8601, exclusive.")] = ""
    time: Annotated[str, Parameter(description="Select calls by when they `started` or `ended`.")] = "started"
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
