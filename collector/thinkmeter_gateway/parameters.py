"""Write a policy into a request. The library chooses the values, and all else in the body keeps its bytes."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from thinkmeter.capture.framing import decode
from thinkmeter.knobs import first_count
from thinkmeter.policies import Policy, PolicyError
from thinkmeter.policies.params import Params, params_for
from thinkmeter_gateway.rejections import Rejection

_APIS = {
    "openai.responses": re.compile(r"/responses/?$"),
    "openai.chat": re.compile(r"/chat/completions/?$"),
    "anthropic": re.compile(r"/v1/messages/?$|/anthropic/models/(?!count-tokens)[^/:]+:(?:streamR|r)awPredict$"),
    "gemini": re.compile(r":(?:streamG|g)enerateContent$"),
}
# Most hosts that imitate Chat Completions know only `max_tokens`, which these reject for a model that reasons.
_WANT_THE_NEWER_CAP = ("openai", "azure.ai.openai")
_GEMINI_SETTINGS = ("thinkingLevel", "thinking_level", "thinkingBudget", "thinking_budget")
_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def api_at(path: str, provider: str) -> str | None:
    """Its name for `params()`. None if no policy can be written into a request to this path."""
    api = next((name for name, pattern in _APIS.items() if pattern.search(path)), None)
    return "openrouter" if api == "openai.chat" and provider == "openrouter" else api


class _Body:
    """A JSON object, of which only the values that are asked for are parsed."""

    def __init__(self, sent: bytes, provider: str) -> None:
        self.provider = provider
        self.values: dict[str, Any]
        try:
            self.values = _decode_keys(sent)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            # Only the standard library takes half a surrogate pair, with which a prompt that was cut to length can end.
            if type(parsed := decode(sent)) is not dict:
                raise Rejection(400, "bad_body", "a policy can be written only into a JSON object") from None
            self.values = {name: msgspec.Raw(json.dumps(value)) for name, value in parsed.items()}

    def get(self, name: str) -> Any:
        value = self.values.get(name)
        return decode(bytes(value)) if isinstance(value, msgspec.Raw) else value

    def object(self, name: str) -> Params:
        return value if type(value := self.get(name)) is dict else {}

    def put(self, name: str, value: Any) -> None:
        if value is None or value == {}:
            self.values.pop(name, None)
        else:
            self.values[name] = value


def with_policy(sent: bytes, policy: Policy, api: str, provider: str, model_in_path: str | None) -> bytes:
    """Raises a Rejection."""
    body = _Body(sent, provider)
    model = policy.model or model_in_path or body.get("model")
    if not isinstance(model, str):
        raise Rejection(400, "bad_body", f"neither the request nor the policy {policy.id!r} names a model")
    if api == "anthropic" and policy.max_generated_tokens is None:
        policy = policy.changed(max_generated_tokens=first_count(body.get("max_tokens")))
    try:
        params = params_for(policy, api, model)
    except PolicyError as error:
        raise Rejection(400, "policy_error", str(error)) from None
    if policy.model and (model_in_path is None or "model" in body.values):
        body.put("model", policy.model)
    _WRITERS[api](body, params, policy.asked_effort is not None or policy.budget_tokens is not None)
    return msgspec.json.encode(body.values)


def _responses(body: _Body, params: Params, sets_reasoning: bool) -> None:
    if sets_reasoning:
        # Without it, the model does not reason.
        body.put("reasoning", body.object("reasoning") | params["reasoning"] if "reasoning" in params else None)
    if "max_output_tokens" in params:
        body.put("max_output_tokens", params["max_output_tokens"])


def _chat(body: _Body, params: Params, sets_reasoning: bool) -> None:
    if sets_reasoning:
        body.put("reasoning_effort", params.get("reasoning_effort"))
    _put_chat_cap(body, params.get("max_completion_tokens"))


def _openrouter(body: _Body, params: Params, sets_reasoning: bool) -> None:
    if sets_reasoning:
        kept = _without(body.object("reasoning"), "effort", "max_tokens", "enabled")
        body.put("reasoning", kept | params.get("extra_body", {}).get("reasoning", {}))
        body.put("reasoning_effort", None)
    _put_chat_cap(body, params.get("max_tokens"))


def _put_chat_cap(body: _Body, cap: int | None) -> None:
    if cap is not None:
        is_newer = body.provider in _WANT_THE_NEWER_CAP or body.get("max_completion_tokens") is not None
        body.put("max_completion_tokens", cap if is_newer else None)
        body.put("max_tokens", None if is_newer else cap)


def _anthropic(body: _Body, params: Params, sets_reasoning: bool) -> None:
    body.put("max_tokens", params["max_tokens"])
    if sets_reasoning:
        thinking, asked = params.get("thinking", {}), body.object("thinking")
        # An application that asked for thinking may show it, so that stays as it was asked for.
        if "display" in thinking and asked.get("type") in ("enabled", "adaptive"):
            thinking = _without(thinking, "display") | _without(asked, "type", "budget_tokens")
        body.put("thinking", thinking)
        body.put("output_config", _without(body.object("output_config"), "effort") | params.get("output_config", {}))
    if (budget := first_count(body.object("thinking").get("budget_tokens")) or 0) >= params["max_tokens"]:
        cause = f"with its policy, its thinking budget of {budget} is not below its cap of {params['max_tokens']}"
        raise Rejection(400, "policy_error", f"{cause}. Give the policy both an effort and max_generated_tokens")


def _gemini(body: _Body, params: Params, sets_reasoning: bool) -> None:
    """Google takes each name in two spellings, and rejects a request that has both."""
    wanted, config = params["config"], body.object("generation_config") | body.object("generationConfig")
    if sets_reasoning:
        asked = config.get("thinkingConfig") or config.get("thinking_config")
        thinking = _without(asked if type(asked) is dict else {}, *_GEMINI_SETTINGS)
        for name, value in wanted.get("thinking_config", {}).items():
            thinking["thinkingLevel" if name == "thinking_level" else "thinkingBudget"] = value
        config = _without(config, "thinkingConfig", "thinking_config")
        config |= {"thinkingConfig": thinking} if thinking else {}
    if "max_output_tokens" in wanted:
        config = _without(config, "max_output_tokens") | {"maxOutputTokens": wanted["max_output_tokens"]}
    body.put("generation_config", None)
    body.put("generationConfig", config)


def _without(values: Params, *names: str) -> Params:
    return {name: value for name, value in values.items() if name not in names}


_WRITERS: dict[str, Callable[[_Body, Params, bool], None]] = {
    "openai.responses": _responses,
    "openai.chat": _chat,
    "openrouter": _openrouter,
    "anthropic": _anthropic,
    "gemini": _gemini,
}
