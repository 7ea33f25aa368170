"""Anthropic's Messages API."""

import re

from thinkmeter.call import Call
from thinkmeter.capture.apis.reader import Json, Reader, is_text, objects
from thinkmeter.flags import Flag
from thinkmeter.knobs import dig, first_count, first_word


class MessagesReader(Reader):
    vendor = "anthropic"
    # content_block_start, stop_reason, or an error.
    notable = re.compile(rb'r(?:t"|eason"|ror")')

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._usage: Json = {}

    def body(self, answer: Json) -> None:
        self.identify(answer.get("id"), answer.get("model"))
        for block in objects(answer.get("content")):
            self._block(block)
        self._progress(answer, answer.get("usage"))
        if answer.get("type") == "error":
            self.fail()

    def event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            if is_text(dig(event, "delta", "text")):
                self.call.saw(Flag.TEXT)
        elif kind == "content_block_start":
            self._block(event["content_block"])
        elif kind == "message_start":
            self.body(event["message"])
            # The opening output count is a placeholder, not what was generated.
            self._usage.pop("output_tokens", None)
        elif kind == "message_delta":
            self._progress(event.get("delta"), event.get("usage"))
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error":
            self.fail()

    def _block(self, block: Json) -> None:
        kind = block.get("type")
        if kind == "text" and is_text(block.get("text")):
            self.call.saw(Flag.TEXT)
        elif kind == "tool_use":
            self.call.saw(Flag.TOOL_CALL)
        elif kind in ("thinking", "redacted_thinking"):
            self.call.flags.add(Flag.THINKING_BLOCK)

    def _progress(self, message: object, usage: object) -> None:
        self.call.finish_word = first_word(dig(message, "stop_reason"), self.call.finish_word)
        if type(usage) is dict:
            # Counts are running totals, and a later event may leave some out.
            self._usage.update({name: value for name, value in usage.items() if value is not None})

    def close(self) -> None:
        call, usage = self.call, self._usage
        if first_count(usage.get("input_tokens"), usage.get("output_tokens")) is None:
            return
        # The top-level counts leave out compaction and other models' turns.
        extras = [part for part in objects(usage.get("iterations")) if part.get("type") != "message"]
        if any(part.get("model") not in (None, call.model) for part in extras):
            call.flags.add(Flag.SEVERAL_MODELS)

        def total(*path: str) -> int:
            return sum(first_count(dig(part, *path)) or 0 for part in (usage, *extras))

        call.cache_read_tokens = total("cache_read_input_tokens")
        call.cache_write_tokens = total("cache_creation_input_tokens")
        call.cache_write_1h_tokens = total("cache_creation", "ephemeral_1h_input_tokens")
        call.input_tokens = total("input_tokens") + call.cache_read_tokens + call.cache_write_tokens
        call.output_tokens = total("output_tokens") if "output_tokens" in usage else None
        call.reasoning_tokens = first_count(dig(usage, "output_tokens_details", "thinking_tokens"))
        call.web_searches = first_count(dig(usage, "server_tool_use", "web_search_requests"))
        call.tier = "fast" if usage.get("speed") == "fast" else first_word(usage.get("service_tier"))
