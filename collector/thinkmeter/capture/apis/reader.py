"""What the API readers share."""

import re
from typing import Any, ClassVar

from thinkmeter.call import Call
from thinkmeter.knobs import Settings, read_knobs

Json = dict[str, Any]


def objects(value: Any) -> list[Json]:
    """The objects in a JSON array. Compatible hosts send null and other shapes where the API has an array."""
    return [item for item in value if type(item) is dict] if type(value) is list else []


def is_text(value: Any) -> bool:
    return type(value) is str and value != "" and not value.isspace()


class Reader:
    """Fills in one call from a request and its answer. It must not keep any text."""

    operation: ClassVar[str] = "chat"
    vendor: ClassVar[str] = "openai"
    """The provider assumed for a host that we do not know."""
    notable: ClassVar[re.Pattern[bytes]] = re.compile(b"")
    """Between the first text and the finish, stream lines that do not match this are passed over unparsed.

    Alternatives that share their first letter are searched for several times faster.
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        self.ended = False
        """The stream's last event has been read."""
        self.created_s: float | None = None
        self.completed_s: float | None = None

    def request(self, settings: Settings) -> None:
        call, knobs = self.call, read_knobs(settings)
        if isinstance(settings.model, str):
            call.request_model = settings.model
        call.stream = call.stream or settings.stream is True
        call.effort, call.thinking_level = knobs.effort, knobs.thinking_level
        call.budget_tokens, call.max_output_tokens = knobs.budget_tokens, knobs.max_output_tokens
        call.flags.update(knobs.flags)

    def inspect(self, request: bytes) -> None:
        """Look deeper into a request than its settings. This costs time, so it is asked only for OpenRouter."""

    def body(self, answer: Json) -> None:
        """Read a whole answer."""
        raise NotImplementedError

    def event(self, event: Json) -> None:
        """Read one event of a streamed answer."""
        self.body(event)

    def close(self) -> None:
        """No more is coming."""

    def identify(self, response_id: Any, model: Any) -> None:
        if response_id and type(response_id) is str:
            self.call.response_id = response_id
        if model and type(model) is str:
            self.call.model = model

    def fail(self) -> None:
        """An error inside a successful HTTP answer. Its message may quote the prompt, so it is not read."""
        self.call.error_type = "provider_error"
