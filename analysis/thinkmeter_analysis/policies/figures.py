"""An estimate as people read it, the same in the sentence, on the page and from the command."""

import math

from thinkmeter_analysis.stats.intervals import Estimate
from thinkmeter_analysis.words import AT_LEAST, figure
from thinkmeter_schema.query.metrics import METRICS


def is_lower_bound(metric: str, estimate: Estimate) -> bool:
    return METRICS[metric].unit == "usd" and math.isinf(estimate.high)


def shown(metric: str, estimate: Estimate | None) -> str:
    written = figure(metric, estimate.value if estimate else None)
    return AT_LEAST + written if estimate and is_lower_bound(metric, estimate) else written


def interval_and_size(metric: str, estimate: Estimate) -> str:
    high = "unknown" if math.isinf(estimate.high) else figure(metric, estimate.high)
    return f"{figure(metric, estimate.low)} to {high}, n = {estimate.size:,}"
