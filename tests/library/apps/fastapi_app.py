"""Each route makes two calls under the tenant in its query. Those under /wrapped have the middleware instead."""

from typing import Annotated

from fastapi import BackgroundTasks, Depends, FastAPI, HTTPException, Request
from fastapi.responses import StreamingResponse
from model import ask

import thinkmeter

thinkmeter.instrument()
app = FastAPI()


def answers():
    yield ask()
    yield ask()


async def async_answers():
    for answer in answers():
        yield answer


@app.get("/ready")
def ready():
    pass


@app.get("/in_generator")
def in_generator(tenant: str):
    def body():
        with thinkmeter.task("in_generator", tenant=tenant):
            yield from answers()

    return StreamingResponse(body())


@app.get("/in_async_generator")
async def in_async_generator(tenant: str):
    async def body():
        async with thinkmeter.task("in_async_generator", tenant=tenant):
            async for answer in async_answers():
                yield answer

    return StreamingResponse(body())


@app.get("/around_response")
def around_response(tenant: str):
    with thinkmeter.task("around_response", tenant=tenant):
        return StreamingResponse(answers())


@app.get("/decorated_generator")
def decorated_generator(tenant: str):
    return StreamingResponse(thinkmeter.task("decorated_generator", tenant=tenant)(answers)())


@app.get("/decorated")
@thinkmeter.task("decorated", tenant="fixed")
def decorated():
    return StreamingResponse(answers())


@app.get("/decorated_async")
@thinkmeter.task("decorated_async", tenant="fixed")
async def decorated_async():
    return StreamingResponse(async_answers())


@app.get("/decorated_yielding")
@thinkmeter.task("decorated_yielding", tenant="fixed")
def decorated_yielding():
    yield from answers()


def tenants_task(request: Request, tenant: str):
    with thinkmeter.task(request.url.path[1:], tenant=tenant) as task:
        yield task


@app.get("/dependency")
def dependency(task: Annotated[thinkmeter.Task, Depends(tenants_task)]):
    return [ask(), ask()]


@app.get("/dependency_stream")
async def dependency_stream(task: Annotated[thinkmeter.Task, Depends(tenants_task)]):
    return StreamingResponse(answers())


wrapped = FastAPI()
app.mount("/wrapped", wrapped)


async def tenant_of(scope):
    return Request(scope).query_params["tenant"]


wrapped.add_middleware(thinkmeter.ASGIMiddleware, task_type=lambda scope: scope["path"][1:], tenant=tenant_of)


@wrapped.get("/stream")
def stream():
    return StreamingResponse(answers())


@wrapped.get("/background")
def background(later: BackgroundTasks):
    later.add_task(ask)
    return ask()


@wrapped.get("/refused")
def refused():
    raise HTTPException(403)
