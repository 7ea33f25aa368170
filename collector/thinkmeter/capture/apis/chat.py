"""OpenAI Chat Completions and embeddings, and the hosts that imitate them."""

import re
from typing import Any

import msgspec

from thinkmeter.call import Call
from thinkmeter.capture.apis.openai_usage import read_usage
from thinkmeter.capture.apis.reader import Json, Reader, is_text, objects
from thinkmeter.faults import warn
from thinkmeter.finish import read_finish
from thinkmeter.flags import Flag
from thinkmeter.knobs import dig, first_word

_OPEN, _CLOSE = "<think>", "</think>"
_DETAIL_FLAGS = {
    "reasoning.summary": Flag.REASONING_SUMMARY,
    "reasoning.encrypted": Flag.REASONING_ENCRYPTED,
    "reasoning.text": Flag.REASONING_TEXT,
}


def passed_back(messages: Any) -> list[list[Json]]:
    """The reasoning blocks of each earlier turn that a request sends back."""
    return [details for message in objects(messages) if (details := objects(message.get("reasoning_details")))]


class ChatReader(Reader):
    # finish_reason, refusal, error, prompt_tokens, and a tool call's arguments.
    notable = re.compile(rb'r(?:eason":\s*"|efusal":\s*"|ror"|ompt_tokens|guments")')

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        call.flags.add(Flag.CHAT_API)
        self._thinking = False
        self._held = ""
        """At most a tag's length of content, which may turn out to be part of a tag."""

    def inspect(self, request: bytes) -> None:
        for details in (
            passed_back(dig(msgspec.json.decode(request), "messages")) if b'"reasoning_details"' in request else ()
        ):
            places = [place for detail in details if type(place := detail.get("index")) is int]
            if places != sorted(places):
                self.call.flags.add(Flag.PASSED_BACK_REORDERED)

    def body(self, answer: Json) -> None:
        call = self.call
        self.identify(answer.get("id"), answer.get("model"))
        for choice in objects(answer.get("choices")):
            # Perplexity sends both, streamed or not.
            message = (call.stream and choice.get("delta")) or choice.get("message") or choice.get("delta")
            if type(message) is dict:
                self._message(message)
            elif is_text(choice.get("text")):
                call.saw(Flag.TEXT)
            if word := choice.get("finish_reason"):
                self._finish(str(word), choice.get("native_finish_reason"))
        usage = answer.get("usage") or dig(answer.get("x_groq"), "usage")
        if type(usage) is dict:
            read_usage(call, usage, "prompt_tokens", "completion_tokens")
        call.tier = first_word(answer.get("service_tier"), dig(usage, "service_tier"), call.tier)
        if answer.get("error"):
            self.fail()

    def _message(self, message: Json) -> None:
        call = self.call
        if (content := message.get("content")) and Flag.TEXT not in call.flags:
            if type(content) is str:
                self._content(content)
            elif any(part.get("type") == "text" and is_text(part.get("text")) for part in objects(content)):
                call.saw(Flag.TEXT)
        if message.get("tool_calls") or message.get("function_call"):
            call.saw(Flag.TOOL_CALL)
        if message.get("audio") or message.get("images"):
            call.saw(Flag.MEDIA)
        if message.get("refusal"):
            call.flags.add(Flag.REFUSAL)
        if message.get("reasoning") or message.get("reasoning_content"):
            call.flags.add(Flag.REASONING_FIELD)
        for detail in objects(message.get("reasoning_details")):
            call.flags |= {
                Flag.REASONING_DETAILS,
                _DETAIL_FLAGS.get(str(detail.get("type")), Flag.REASONING_UNKNOWN_TYPE),
            }
            if detail.get("data") == "[REDACTED]":
                call.flags.add(Flag.REASONING_REDACTED)

    def _content(self, piece: str) -> None:
        """Some hosts put the reasoning in the content, between think tags that a stream may split anywhere."""
        text = self._held + piece
        while True:
            if self._thinking:
                _, closed, after = text.partition(_CLOSE)
                if not closed:
                    self._held = text[-len(_CLOSE) :]
                    return
                self._thinking, text = False, after
            text = text.lstrip()
            if not text.startswith(_OPEN):
                break
            self._thinking, text = True, text[len(_OPEN) :]
            self.call.flags.add(Flag.REASONING_IN_CONTENT)
        self._held = text if _OPEN.startswith(text) else ""
        if text and not self._held:
            self.call.saw(Flag.TEXT)

    def _finish(self, word: str, native: Any) -> None:
        # OpenRouter calls a truncated tool call "tool_calls"; only the upstream reason shows the cut.
        if type(native) is str and read_finish(native)[1] == "max_tokens":
            word = native
        # Of several choices, one that was cut off decides.
        if read_finish(self.call.finish_word or "")[0] != "incomplete" or word == "error":
            self.call.finish_word = word

    def close(self) -> None:
        call = self.call
        if self._held and not self._thinking:
            call.saw(Flag.TEXT)
        if self.ended and not call.finish_word:
            call.finish_word = "stop"
        if call.finish_word and Flag.REFUSAL in call.flags:
            call.finish_word = "refusal"
        if self.ended and call.input_tokens is None and not call.error_type:
            call.flags.add(Flag.USAGE_NOT_REQUESTED)
            warn(
                "A Chat Completions stream ended without token counts, so its cost is unknown. "
                'Pass stream_options={"include_usage": True} to get them'
            )


class EmbeddingsReader(Reader):
    operation = "embeddings"

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        call.has_output = None

    def body(self, answer: Json) -> None:
        call = self.call
        self.identify(answer.get("id"), answer.get("model"))
        if answer.get("error"):
            self.fail()
        call.finish_word = "stop"
        if type(usage := answer.get("usage")) is dict:
            counts = {"prompt_tokens": usage.get("total_tokens"), "completion_tokens": 0} | usage
            read_usage(call, counts, "prompt_tokens", "completion_tokens")
