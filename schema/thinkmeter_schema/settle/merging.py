"""One call from its reports."""

from collections.abc import Iterable, Sequence
from copy import copy

from thinkmeter.fields import Part, Report, Span, fields_of
from thinkmeter.flags import BEAR_ON_PRICE, Flag, read_flags, write_flags
from thinkmeter.operations import TEXT_OPERATIONS
from thinkmeter.providers import BILLERS, plain_model
from thinkmeter_schema.rows import TASK_FIELDS
from thinkmeter_schema.settle.copies import Reports, is_our_gateway

USAGE_AND_COST = (*fields_of(Part.USAGE), *fields_of(Part.COST))
_DETAILS, _ENDING = fields_of(Part.DETAIL), fields_of(Part.ENDING)
_DETAILS_BUT_THE_MODEL = tuple(name for name in _DETAILS if name not in ("provider", "model", "request_model"))
_LABELS = ("team", "user", "tags")


def reached_provider(reports: Reports) -> bool:
    """False if a gateway answered from its cache, whatever the application believes."""
    if all(span.role != "cached" for span in reports):
        return True
    return any(span.role != "cached" and (span.at_gateway or span.error_type) for span in reports)


def merge(reports: Reports, details: Sequence[Span]) -> Span:
    """Usage and cost come together from the best report; the others fill its gaps."""
    if len(reports) == 1 and not details:
        return reports[0]
    reports = [span for span in reports if span.role != "cached"]
    ours = [span for span in reports if is_our_gateway(span)]
    # Where ours stood before another, that one chose the provider.
    gateways = [span for span in reports if span.at_gateway and not is_our_gateway(span)] or ours

    def is_misled(span: Span) -> bool:
        """An application knows only the model that it asked for, and may take its gateway's cost for a bill."""
        if not gateways or any(span is gateway for gateway in gateways):
            return False
        has_false_bill = span.cost_source == "reported" and span.provider not in BILLERS
        return has_false_bill or any(_served_by(span) != _served_by(gateway) for gateway in gateways)

    def rank(span: Span) -> tuple[tuple[bool, bool], bool, bool, int]:
        return _missing_counts(span), is_misled(span), span.cost_source != "reported", -span.reliability

    # The sort is stable, so ties go to the innermost.
    best, *others = ranked = sorted(reports, key=rank)
    call = copy(best)
    for detail in details:
        fill(call, detail, _DETAILS)
    for other in others:
        fill(call, other, _DETAILS_BUT_THE_MODEL if is_misled(other) else _DETAILS)
        if not call.finish:
            take(call, other, _ENDING)
        if call.reasoning_tokens is None and other.output_tokens == call.output_tokens:
            _set_reasoning(call, other.reasoning_tokens)
    judged = [span for span in (*ranked, *details) if span.has_output is not None]
    judged.sort(key=lambda span: Flag.OUTPUT_INFERRED in read_flags(span.flags))
    call.has_output = judged[0].has_output if judged else None
    seen = {flag for span in (*others, *details) for flag in read_flags(span.flags)}
    carried = seen - BEAR_ON_PRICE if best.at_gateway else seen & {Flag.THINKING_OFF}
    call.flags = write_flags(read_flags(call.flags) | carried)
    finish_when_client_left = "cancelled" if is_our_gateway(best) else "completed"
    if best.at_gateway and best.finish == finish_when_client_left:
        _take_giving_up(call, others)
    _take_task(call, ranked)
    if ours:
        call.attempt = max(span.attempt for span in reports)
        # The library and the gateway have each reserved for it.
        call.allowances = ",".join(span.allowances for span in ranked if span.allowances)
    return call


def _served_by(span: Span) -> tuple[str, str]:
    return span.provider, plain_model(span.model or span.request_model)


def _missing_counts(span: Span) -> tuple[bool, bool]:
    if span.units and span.operation not in TEXT_OPERATIONS:
        return False, False
    return span.output_tokens is None, span.input_tokens is None


def _set_reasoning(call: Span, reasoning_tokens: int | None) -> None:
    """The cost stays. Its share for reasoning was counted as visible output."""
    if reasoning_tokens is not None and call.output_tokens and not call.units:
        call.reasoning_tokens = reasoning_tokens
        moved_pico = call.visible_cost_pico * min(reasoning_tokens, call.output_tokens) // call.output_tokens
        call.reasoning_cost_pico += moved_pico
        call.visible_cost_pico -= moved_pico


def _take_giving_up(call: Span, others: Reports) -> None:
    """Only the client knows why it left. Other gateways even call the answer complete, with a part of a stream."""
    if given_up := next((span for span in others if span.finish in ("cancelled", "timeout")), None):
        take(call, given_up, _ENDING)
        if Flag.STREAMED in (flags := read_flags(call.flags)) and call.cost_source not in ("", "reported"):
            call.cost_source, call.flags = "partial", write_flags(flags | {Flag.PARTIAL_USAGE})


def _take_task(call: Span, ranked: Reports) -> None:
    own = applications_of(ranked)
    stamped = next((span for span in own if span.task_id), None)
    call.service = own[0].service
    take(call, stamped or own[0], (*TASK_FIELDS, "environment"))
    fill_labels(call, own, has_own_task=stamped is not None)


def applications_of(reports: Reports) -> Reports:
    """The reports that know whose work a call was. A gateway's count only if there are no others."""
    return [span for span in reports if not span.at_gateway] or reports


def fill_labels(call: Report, sources: Iterable[Span], *, has_own_task: bool) -> None:
    """Another tenant or environment would take the call out of a task that is named."""
    for source in sources:
        fill(call, source, _LABELS if has_own_task else (*_LABELS, "tenant", "environment"))


def take(target: Report, source: Span, names: Iterable[str]) -> None:
    for name in names:
        setattr(target, name, getattr(source, name))


def fill(target: Report, source: Span, names: Iterable[str]) -> None:
    for name in names:
        if getattr(target, name) in ("", None):
            setattr(target, name, getattr(source, name))
