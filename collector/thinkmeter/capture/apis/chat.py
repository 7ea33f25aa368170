"""OpenAI Chat Completions, and the hosts that imitate them."""

import re
from typing import Any

from thinkmeter.call import Call
from thinkmeter.capture.apis.inline_reasoning import InlineReasoning
from thinkmeter.capture.apis.openai_usage import read_usage
from thinkmeter.capture.apis.reader import Json, Reader, objects, parsed
from thinkmeter.faults import warn
from thinkmeter.finish import read_finish
from thinkmeter.flags import Flag
from thinkmeter.knobs import dig, first_count, first_word

# Few answers have any of these.
_OTHER_KEYS = frozenset({"error", "x_groq", "base_resp", "code", "timings"})
_DETAIL_FLAGS = {
    "reasoning.summary": Flag.REASONING_SUMMARY,
    "reasoning.encrypted": Flag.REASONING_ENCRYPTED,
    "reasoning.text": Flag.REASONING_TEXT,
}


def passed_back(messages: Any) -> list[list[Json]]:
    """The reasoning blocks of each earlier turn that a request sends back."""
    return [details for message in objects(messages) if (details := objects(message.get("reasoning_details")))]


class ChatReader(Reader):
    # finish_reason, refusal, an error, token counts, a tool call's arguments, and MiniMax's base_resp.
    notable = re.compile(rb'r(?:eason":\s*"|efusal":\s*"|ror\b|ompt_(?:tokens|n")|guments"|esp")')

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        call.flags.add(Flag.CHAT_API)
        self._text = InlineReasoning(call)

    def inspect(self, request: Any) -> None:
        if self.call.provider == "openrouter" and isinstance(request, bytes) and b'"reasoning_details"' in request:
            for details in passed_back(dig(parsed(request), "messages")):
                places = [place for detail in details if type(place := detail.get("index")) is int]
                if places != sorted(places):
                    self.call.flags.add(Flag.PASSED_BACK_REORDERED)

    def can_skim(self) -> bool:
        return self._text.is_settled and not self.call.finish_word

    def body(self, answer: Json) -> None:
        call = self.call
        self.identify(answer.get("id"), answer.get("model"))
        usage = answer.get("usage")
        for choice in objects(answer.get("choices")):
            self._choice(choice)
            usage = usage or choice.get("usage")  # Moonshot's streams
        if not _OTHER_KEYS.isdisjoint(answer):
            usage = usage or dig(answer, "x_groq", "usage") or _timed_usage(answer.get("timings"))
            if _has_failed(answer):
                self.fail()
        if type(usage) is dict:
            read_usage(call, usage)
        call.tier = first_word(answer.get("service_tier"), dig(usage, "service_tier"), call.tier)

    def _choice(self, choice: Json) -> None:
        word, native = choice.get("finish_reason") or choice.get("stop_reason"), choice.get("native_finish_reason")
        # Perplexity sends both, streamed or not.
        message = (self.call.stream and choice.get("delta")) or choice.get("message") or choice.get("delta")
        if word == "error_finish":
            pass  # The content is the error's message.
        elif type(message) is dict:
            self._message(message)
        elif type(text := choice.get("text")) is str:
            self._text.read(text)
        # vLLM's stop_reason is the stop string or token that ended the answer.
        if word and (choice.get("finish_reason") or read_finish(str(word))[0]):
            self._finish(str(word), native)
        if choice.get("error"):
            self.fail()

    def _message(self, message: Json) -> None:
        call = self.call
        if message.get("reasoning") or message.get("reasoning_content") or message.get("thinking_blocks"):
            call.flags.add(Flag.REASONING_FIELD)
        if type(content := message.get("content")) is str:
            self._text.read(content)
        for part in objects(content) if type(content) is list else ():
            if part.get("type") == "text" and type(part.get("text")) is str:
                self._text.read(part["text"])
            elif part.get("type") in ("thinking", "reasoning"):
                call.flags.add(Flag.REASONING_IN_CONTENT)
        if message.get("tool_calls") or message.get("function_call"):
            call.saw(Flag.TOOL_CALL)
        if message.get("audio") or message.get("images"):
            call.saw(Flag.MEDIA)
        if message.get("refusal"):
            call.flags.add(Flag.REFUSAL)
        for detail in objects(message["reasoning_details"]) if "reasoning_details" in message else ():
            call.flags |= {
                Flag.REASONING_DETAILS,
                _DETAIL_FLAGS.get(str(detail.get("type")), Flag.REASONING_UNKNOWN_TYPE),
            }
            if detail.get("data") == "[REDACTED]":
                call.flags.add(Flag.REASONING_REDACTED)

    def _finish(self, word: str, native: Any) -> None:
        # OpenRouter calls a truncated tool call "tool_calls", and some failures "stop". The upstream reason shows them.
        if type(native) is str and read_finish(native)[0] in ("incomplete", "error", "timeout"):
            word = native if read_finish(word)[0] == "completed" else word
        # Of several choices, one that was cut off decides, and one that failed before that.
        before = self.call.finish_word
        if not before or read_finish(before)[0] not in ("incomplete", "error") or read_finish(word)[0] == "error":
            self.call.finish_word = word

    def close(self) -> None:
        call = self.call
        self._text.close()
        if call.provider == "openai" and "-search-" in (call.model or "") and call.input_tokens is not None:
            # Such a model searches once in every call.
            call.web_searches = 1
            call.flags.add(Flag.SEARCH_PREVIEW)
        if self.ended and not call.finish_word:
            call.finish_word = "stop"
        if call.finish_word and Flag.REFUSAL in call.flags:
            call.finish_word = "refusal"
        if call.reasoning_tokens == 0 and not call.flags.isdisjoint((Flag.REASONING_IN_CONTENT, Flag.REASONING_FIELD)):
            # The host does not count it.
            call.reasoning_tokens = None
        if self.ended and call.input_tokens is None and call.finish != "error":
            call.flags.add(Flag.USAGE_NOT_REQUESTED)
            warn(
                "A Chat Completions stream ended without token counts, so its cost is unknown. "
                "Set include_usage in the request's stream_options to get them"
            )


def _has_failed(answer: Json) -> bool:
    """Where OpenAI, Groq, MiniMax, Z.ai and vLLM put a failure."""
    is_envelope = answer.get("success") is False or answer.get("object") == "error"
    return bool(
        answer.get("error") or is_envelope or dig(answer, "x_groq", "error") or dig(answer, "base_resp", "status_code")
    )


def _timed_usage(timings: Any) -> Json | None:
    """llama.cpp sends these whether or not usage was asked for."""
    if (uncached := first_count(dig(timings, "prompt_n"))) is None:
        return None
    cached = first_count(timings.get("cache_n")) or 0
    return {
        "prompt_tokens": uncached + cached,
        "cached_tokens": cached,
        "completion_tokens": timings.get("predicted_n"),
    }
