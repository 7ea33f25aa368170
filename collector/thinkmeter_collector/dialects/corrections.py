"""Corrections of a call's counts and ending, for what an instrumentation gets wrong or leaves out."""

from thinkmeter.fields import Span
from thinkmeter_collector.wire import Fields
from thinkmeter_schema.rows import TOKEN_FIELDS


def input_leaves_out_cache(span: Span, hints: Fields) -> None:
    if span.input_tokens is not None:
        span.input_tokens += (span.cache_read_tokens or 0) + (span.cache_write_tokens or 0)


def output_leaves_out_reasoning(span: Span, hints: Fields) -> None:
    if span.output_tokens is not None:
        # This library also records an empty answer as the text "None".
        span.has_output = span.output_tokens > 0
        span.output_tokens += span.reasoning_tokens or 0


def reasoning_is_only_in_the_total(span: Span, hints: Fields) -> None:
    total = hints.get("total_tokens")
    if total is not None and span.input_tokens is not None and span.reasoning_tokens is None:
        visible = span.output_tokens or 0
        span.reasoning_tokens = max(0, total - span.input_tokens - visible)
        span.output_tokens = visible + span.reasoning_tokens


def streams_count_some_output_twice(span: Span, hints: Fields) -> None:
    if hints.get("stream"):
        span.output_tokens = None


def streams_without_usage_get_invented_counts(span: Span, hints: Fields) -> None:
    if hints.get("stream") and span.cache_read_tokens is None:
        _forget_counts(span)


def parts_may_be_left_out(span: Span, hints: Fields) -> None:
    """For any library: a part that is larger than its whole, or that only the total accounts for, was left out."""
    if span.input_tokens is not None:
        cached = (span.cache_read_tokens or 0) + (span.cache_write_tokens or 0)
        with_cache = span.input_tokens + cached + (span.output_tokens or 0)
        if cached > span.input_tokens or (cached and hints.get("total_tokens") == with_cache):
            input_leaves_out_cache(span, hints)
        if span.reasoning_tokens and span.output_tokens is not None:
            with_reasoning = span.output_tokens + span.reasoning_tokens
            if hints.get("total_tokens") == span.input_tokens + with_reasoning:
                span.output_tokens = with_reasoning


def finish_is_told_by_the_cap(span: Span, hints: Fields) -> None:
    if not span.finish and span.output_tokens is not None and span.max_output_tokens:
        is_cut_off = span.output_tokens >= span.max_output_tokens
        span.finish, span.incomplete_reason = ("incomplete", "max_tokens") if is_cut_off else ("completed", "")


def zeros_are_no_counts(span: Span, hints: Fields) -> None:
    """They stand in for counts that never came."""
    if not (span.input_tokens or span.output_tokens):
        _forget_counts(span)


def _forget_counts(span: Span) -> None:
    for field in TOKEN_FIELDS:
        setattr(span, field, None)
