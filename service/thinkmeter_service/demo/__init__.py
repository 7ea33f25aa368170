"""Fill a store with synthetic traffic through the real ingest path, and keep a trickle flowing."""

import logging
import time

from thinkmeter.delivery.encode import encode
from thinkmeter_service.demo.story import DAY_S, DAYS, Story
from thinkmeter_service.service import Service

logger = logging.getLogger(__name__)

_TRICKLE_S = 10


def send_story(service: Service, story: Story, start_s: float, end_s: float) -> None:
    receipts = [
        service.ingest.accept(encode(records, {"service.name": name, "deployment.environment.name": "synthetic"}))
        for day_start_s in range(int(start_s), int(end_s), DAY_S)
        for name, records in story.tasks_ending(day_start_s, min(day_start_s + DAY_S, int(end_s))).items()
    ]
    for receipt in receipts:
        receipt.stored.result()


def start_demo(service: Service) -> None:
    logger.info("Making %d days of synthetic traffic", DAYS)
    sent_until_s = int(time.time())
    story = Story(sent_until_s)
    send_story(service, story, sent_until_s - DAYS * DAY_S, sent_until_s)
    service.settler.catch_up()

    def trickle() -> None:
        nonlocal sent_until_s
        start_s, sent_until_s = sent_until_s, int(time.time())
        send_story(service, story, start_s, sent_until_s)

    service.jobs.every(_TRICKLE_S, "demo", trickle)
