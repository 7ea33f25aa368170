"""Run as a program, it sends the jobs. The broker is a folder."""

import os
from pathlib import Path

from celery import Celery, signals
from model import ask

import thinkmeter

folder = os.environ["BROKER_FOLDER"]
app = Celery("celery_app", broker="filesystem://")
app.conf.broker_transport_options = {
    **dict.fromkeys(("data_folder_in", "data_folder_out"), f"{folder}/messages"),
    **{"control_folder": f"{folder}/control", "polling_interval": 0.05},
}
app.conf.worker_prefetch_multiplier = 0

if os.environ["INSTRUMENT_IN"] == "children" and __name__ != "__main__":
    signals.worker_process_init.connect(lambda **_: thinkmeter.instrument(), weak=False)
else:
    thinkmeter.instrument()


@app.task(name="work")
def work():
    ask()
    with Path(folder, "done").open("a") as done:
        done.write(".")


if __name__ == "__main__":
    with thinkmeter.task("first", tenant="a"):
        work.delay()
    work.delay()
    with thinkmeter.task("second", tenant="b"):
        (work.si() | work.si()).delay()
        work.delay()
        work.delay()
