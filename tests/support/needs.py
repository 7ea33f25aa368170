"""How many tokens simulated calls truly need, for tests of the advisor."""

import math
import random
from statistics import NormalDist

MU, SIGMA = math.log(1000), 0.6
PERIOD = {"from_": "2026-11-01", "to": "2026-12-01"}
DAY_S = 86_400


def advised(service, task_type, **options):
    return service.get("advice", task_type=task_type, **PERIOD | options)


def truly_cut_off(cap):
    return 1 - NormalDist(MU, SIGMA).cdf(math.log(cap))


def needs(count, scale=1):
    """Evenly spread over the distribution, so that few calls stand for it well."""
    found = [round(scale * math.exp(NormalDist(MU, SIGMA).inv_cdf((place + 0.5) / count))) for place in range(count)]
    random.Random(count).shuffle(found)
    return found
