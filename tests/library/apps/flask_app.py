"""It does not call instrument(): `opentelemetry-instrument` or the test does."""

import gevent
from flask import Flask, Response, request
from model import ask
from werkzeug import Request

import thinkmeter

app = Flask(__name__)
app.wsgi_app = thinkmeter.WSGIMiddleware(
    app.wsgi_app,
    task_type=lambda environ: "request" if "tenant" in environ["QUERY_STRING"] else None,
    tenant=lambda environ: Request(environ).args["tenant"],
)


@app.get("/ready")
def ready():
    return ""


@app.get("/stream")
def stream():
    ask()
    return Response(ask() for _ in range(2))


@app.get("/greenlets")
def greenlets():
    gevent.joinall([gevent.spawn(ask) for _ in range(3)])
    request.environ["thinkmeter.task"].succeed()
    return ""


@app.get("/decorated")
@thinkmeter.task("decorated", tenant="fixed")
def decorated():
    return Response(ask() for _ in range(2))
