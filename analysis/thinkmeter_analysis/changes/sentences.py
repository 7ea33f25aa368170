"""A change and its cause in words."""

from zoneinfo import ZoneInfo

from thinkmeter_analysis.alerts.results import describe
from thinkmeter_analysis.changes.results import ChangeCause, MetricChange
from thinkmeter_analysis.finance.periods import Periods, name_range
from thinkmeter_analysis.words import counted, figure, in_unit, listed, named
from thinkmeter_schema.query.metrics import METRICS

_NEARLY_ALL = 0.9


def in_words(change: MetricChange, periods: Periods, zone: ZoneInfo) -> str:
    label = METRICS[change.metric].label
    before, after = figure(change.metric, change.before), figure(change.metric, change.after)
    if change.verdict == "too few calls":
        if not change.calls_after:
            return f"{label} is not known for this range."
        if not change.calls_before:
            return f"{label} is {after}, and the period before has no calls to compare with."
        calls = f"{counted(change.calls_after, 'call')}, and {change.calls_before:,} in the period before"
        return f"{label} is {after}. There are too few calls to tell if it changed: {calls}."
    if change.verdict == "no clear change":
        return f"{label} shows no clear change: {after}, against {before} in the period before."
    if change.against == "rest of range":
        period = name_range(change.start, change.end, zone)
        what = f"{label} rose to {after} during {period}, against {before} in the rest of the range."
    elif change.against == "week before":
        what = f"{label} rose to {after}, from {before} at the same time a week before."
    else:
        what = f"{label} {change.verdict} to {after}, from {before} in the period before ({periods.before_days})."
    return f"{what} {_why(change)}".strip()


def _why(change: MetricChange) -> str:
    if change.cause:
        return _blame(change.metric, change.cause)
    varied = [name.replace("_", " ") for name in change.examined if name not in change.in_common]
    names, sentences = listed(varied, last_word="or"), []
    if shared := {name: value for name, value in change.in_common.items() if value}:
        sentences.append(f"All these calls have {describe(shared)}.")
    if change.is_widespread:
        sentences.append(f"The change is widespread: no single {names} accounts for it.")
    elif varied:
        sentences.append(f"The calls do not show that any one {names} accounts for it.")
    return " ".join(sentences)


def _blame(metric: str, cause: ChangeCause) -> str:
    is_one = len(cause.groups) == 1
    noun = cause.dimension.replace("_", " ").capitalize()
    who = f"{noun}{'' if is_one else 's'} {listed([named(name) for name in cause.groups])}"
    part = "nearly all" if cause.explained >= _NEARLY_ALL else f"about {round(cause.explained, 1):.0%}"
    start = f"{who} {'accounts' if is_one else 'account'} for {part} of the change:"
    label = METRICS[metric].label.lower()
    if cause.kind == "own":
        figures = f"from {figure(metric, cause.before)} to {figure(metric, cause.after)}"
        return f"{start} {'its' if is_one else 'their'} {label} went {figures}."
    traffic = f"from {in_unit(cause.traffic_before, 'ratio')} to {in_unit(cause.traffic_after, 'ratio')}"
    own = figure(metric, cause.after if cause.traffic_after > cause.traffic_before else cause.before)
    return f"{start} its share of the calls went {traffic}, and it has a higher {label} than the others ({own})."
