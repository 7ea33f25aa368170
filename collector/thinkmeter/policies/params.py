"""A policy as keyword arguments for each provider's SDK."""

from collections.abc import Callable, Sequence
from typing import Any

from thinkmeter.errors import PolicyError
from thinkmeter.policies.rules import ANTHROPIC_MIN_BUDGET_TOKENS, Rules, budget_for
from thinkmeter.policies.support import EFFORTS, ModelSupport, Support

Params = dict[str, Any]


def _refuse(policy: Rules, field: str, why: str) -> PolicyError:
    return PolicyError(f"Policy {policy.id!r}: {field}: {why}")


def _refuse_off(policy: Rules, why: str) -> PolicyError:
    return _refuse(policy, "effort" if policy.enabled else "enabled", why)


def _setting(policy: Rules, model: str, supported: ModelSupport, api_efforts: Sequence[str]) -> str | int | None:
    """An effort, a budget (0 for off), or None to send nothing."""
    effort = policy.asked_effort
    if effort is None and policy.budget_tokens is None:
        return None
    if supported.form == "none":
        if effort == "none":
            return None
        raise _refuse(policy, "effort", f"{model} does not reason. Set enabled = false, or use another model")
    if supported.form == "fixed":
        if effort == "none":
            raise _refuse_off(policy, f"{model} cannot turn reasoning off")
        raise _refuse(policy, "effort" if effort else "budget_tokens", f"{model} takes no effort or budget")
    efforts = supported.efforts or (EFFORTS if supported.form == "budget" else api_efforts)
    if effort == "none" and effort not in efforts:
        raise _refuse_off(policy, f"{model} cannot turn reasoning off. Its lowest effort is {efforts[0]}")
    if supported.form == "budget":
        return _budget(policy, model, supported.min_budget_tokens, supported.max_budget_tokens)
    if effort not in efforts:
        raise _refuse(policy, "effort", f"{model} takes {', '.join(efforts)}, not {effort or 'a budget alone'}")
    return effort


def _budget(policy: Rules, model: str, least: int, most: int | None) -> int:
    cap, budget = policy.max_generated_tokens, policy.budget_tokens
    if policy.asked_effort == "none":
        return 0
    if budget is not None:
        if not least <= budget <= (most or budget):
            raise _refuse(
                policy, "budget_tokens", f"{model} takes at least {least}" + (f" and at most {most}" if most else "")
            )
        return budget
    if cap is None or cap <= least:
        raise _refuse(policy, "max_generated_tokens", f"must be above {model}'s smallest thinking budget, {least}")
    return min(max(budget_for(policy.asked_effort or "medium", cap), least), most or cap)


def _given(**values: Any) -> Params:
    return {name: value for name, value in values.items() if value is not None}


def _timeout_s(policy: Rules) -> float | None:
    return policy.timeout_ms / 1000 if policy.timeout_ms else None


def _openai_effort(policy: Rules, model: str, support: Support) -> str | None:
    supported = support.of(model)
    if supported.form == "budget" and "/" in model.removeprefix("models/"):
        # A name like anthropic/claude-sonnet-4.5 is a gateway's, which turns the effort into a budget.
        supported = supported.model_copy(update={"form": "effort"})
    setting = _setting(policy, model, supported, EFFORTS)
    if isinstance(setting, int):
        raise _refuse(policy, "effort", f"{model} takes a budget, which OpenAI's APIs cannot send")
    return setting


def _responses(policy: Rules, model: str, support: Support) -> Params:
    effort = _openai_effort(policy, model, support)
    reasoning = {"effort": effort} if effort else None
    return _given(reasoning=reasoning, max_output_tokens=policy.max_generated_tokens, timeout=_timeout_s(policy))


def _chat(policy: Rules, model: str, support: Support) -> Params:
    effort = _openai_effort(policy, model, support)
    if effort in support.of(model).responses_only:
        raise _refuse(policy, "effort", f"{model} takes {effort} on openai.responses, not on openai.chat")
    return _given(
        reasoning_effort=effort, max_completion_tokens=policy.max_generated_tokens, timeout=_timeout_s(policy)
    )


def _anthropic(policy: Rules, model: str, support: Support) -> Params:
    if policy.max_generated_tokens is None:
        raise _refuse(policy, "max_generated_tokens", "Anthropic's API requires a cap")
    # Without a timeout of its own, the SDK refuses a plain call whose cap could take over ten minutes.
    params = _given(max_tokens=policy.max_generated_tokens, timeout=_timeout_s(policy) or 3600)
    supported = support.of(model, "claude")
    setting = _setting(policy, model, supported, [effort for effort in EFFORTS if effort != "minimal"])
    if setting in (0, "none"):
        params["thinking"] = {"type": supported.thinking_off}
    elif isinstance(setting, int):
        params["thinking"] = {"type": "enabled", "budget_tokens": setting, "display": "omitted"}
    elif setting:
        params |= {"thinking": {"type": "adaptive", "display": "omitted"}, "output_config": {"effort": setting}}
    return params


def _gemini(policy: Rules, model: str, support: Support) -> Params:
    setting = _setting(policy, model, support.of(model, "gemini"), ("minimal", "low", "medium", "high", "xhigh"))
    thinking = (
        None if setting is None else {"thinking_budget" if isinstance(setting, int) else "thinking_level": setting}
    )
    http_options = {"timeout": policy.timeout_ms} if policy.timeout_ms else None
    config = _given(thinking_config=thinking, max_output_tokens=policy.max_generated_tokens, http_options=http_options)
    return {"config": config}


def _openrouter(policy: Rules, model: str, support: Support) -> Params:
    reasoning = _openrouter_reasoning(policy, model, support)
    extra_body = {"reasoning": reasoning} if reasoning else None
    return _given(extra_body=extra_body, max_tokens=policy.max_generated_tokens, timeout=_timeout_s(policy))


def _openrouter_reasoning(policy: Rules, model: str, support: Support) -> Params | None:
    effort = policy.asked_effort
    if effort is None and policy.budget_tokens is None:
        return None
    listed = support.openrouter.get(model) or support.openrouter.get(model.partition(":")[0])
    if listed is None:
        # No list, or a model that it does not describe. OpenRouter maps an effort to what the model has,
        # but rejects "none" where reasoning is mandatory.
        if effort == "none" and not support.of(model).can_be_disabled:
            raise _refuse_off(policy, f"reasoning is mandatory on {model}")
        return {"effort": effort} if effort else {"max_tokens": policy.budget_tokens}
    efforts = listed.get("supported_efforts", ())
    efforts = EFFORTS if efforts is None else efforts
    if effort == "none":
        if listed.get("mandatory"):
            raise _refuse_off(policy, f"reasoning is mandatory on {model}")
        return {"effort": "none"} if "none" in efforts else {"enabled": False}
    if listed.get("supports_max_tokens") and (policy.budget_tokens is not None or not efforts):
        return {"max_tokens": _budget(policy, model, ANTHROPIC_MIN_BUDGET_TOKENS if "claude" in model else 1, None)}
    if effort is None:
        raise _refuse(policy, "budget_tokens", f"{model} takes no budget. Give an effort too")
    if not efforts:
        return {"enabled": True}
    # OpenRouter itself would pick the nearest effort, which may be a dearer one.
    allowed = [level for level in EFFORTS[1 : EFFORTS.index(effort) + 1] if level in efforts]
    if not allowed:
        raise _refuse(policy, "effort", f"{model} takes {', '.join(efforts)}, all above {effort}")
    return {"effort": allowed[-1]}


APIS: dict[str, Callable[[Rules, str, Support], Params]] = {
    "openai.responses": _responses,
    "openai.chat": _chat,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "openrouter": _openrouter,
}


def params_for(policy: Rules, api: str, model: str) -> Params:
    return APIS[api](policy, model, policy._support)
