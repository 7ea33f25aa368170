"""Answers in each provider's wire format, and real SDK clients that receive them in process."""

import json
import struct
import zlib

import anthropic
import httpx2
import openai

JSON, SSE = {"content-type": "application/json"}, {"content-type": "text/event-stream"}
HELLO = [{"role": "user", "content": "SECRET-PROMPT"}]


def sse(*events):
    """One chunk for each event."""
    named = [(f"event: {event['type']}\n" if "type" in event else "", event) for event in events]
    return [
        f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode() for name, event in named
    ]


def response(text="ok", status="completed", tokens=(1000, 1000, 0), **fields):
    message = {"type": "message", "id": "m", "role": "assistant", "status": status}
    message["content"] = [{"type": "output_text", "text": text, "annotations": []}]
    usage = tokens and {
        "input_tokens": tokens[0],
        "output_tokens": tokens[1],
        "output_tokens_details": {"reasoning_tokens": tokens[2]},
    }
    reason = {"reason": "max_output_tokens"} if status == "incomplete" else None
    answer = {"id": "resp_1", "object": "response", "model": "house-model", "status": status, "usage": usage}
    return answer | {"output": [message] if text else [], "incomplete_details": reason} | fields


def completion(usage, text="ok", finish="stop", **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return {
        "id": "c1",
        "object": "chat.completion",
        "model": "house-model",
        "choices": [choice],
        "usage": usage,
    } | fields


def chunk(text=None, finish=None, **fields):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return {"id": "c1", "object": "chat.completion.chunk", "model": "house-model", "choices": [choice]} | fields


def message(usage, text="ok", stop="end_turn"):
    answer = {"id": "msg_1", "type": "message", "role": "assistant", "model": "house-model", "usage": usage}
    return answer | {"content": [{"type": "text", "text": text}] if text else [], "stop_reason": stop}


def message_events(input_tokens, output_tokens, texts=("ok",)):
    return [
        {"type": "message_start", "message": message({"input_tokens": input_tokens, "output_tokens": 2}, None, None)},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}} for text in texts),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": output_tokens}},
        {"type": "message_stop"},
    ]


def candidate(prompt, visible, thoughts=None, finish="STOP"):
    usage = {"promptTokenCount": prompt, "candidatesTokenCount": visible, "thoughtsTokenCount": thoughts}
    candidates = [{"content": {"role": "model", "parts": [{"text": "ok"}]}, "finishReason": finish}]
    return {
        "candidates": candidates,
        "usageMetadata": usage,
        "modelVersion": "house-model",
    }


CONVERSE_ANSWER = {
    "output": {"message": {"role": "assistant", "content": [{"text": "ok"}]}},
    "stopReason": "end_turn",
    "usage": {"inputTokens": 1000, "outputTokens": 1000, "totalTokens": 2000},
}


def aws_event(headers, payload):
    packed = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(packed) + len(body), len(packed))
    message += struct.pack(">I", zlib.crc32(message)) + packed + body
    return message + struct.pack(">I", zlib.crc32(message))


def converse_events():
    events = {
        "messageStart": {"role": "assistant"},
        "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "ok"}},
        "contentBlockStop": {"contentBlockIndex": 0},
        "messageStop": {"stopReason": "end_turn"},
        "metadata": {"usage": CONVERSE_ANSWER["usage"], "metrics": {"latencyMs": 1}},
    }
    return [aws_event({":event-type": name, ":message-type": "event"}, event) for name, event in events.items()]


class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks):
        self._chunks = chunks

    def __iter__(self):
        yield from self._chunks

    async def __aiter__(self):
        for one in self._chunks:
            yield one


class Script(httpx2.MockTransport):
    """Gives its answers in turn, and then the last for good: a body, chunks, a status, an exception or a function."""

    def __init__(self, *answers):
        super().__init__(self._answer)
        self.requests, self._answers = [], list(answers)

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.requests]

    def _answer(self, request):
        self.requests.append(request)
        answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, BaseException):
            raise answer
        if isinstance(answer, httpx2.Response):
            return answer
        if isinstance(answer, int):
            return httpx2.Response(answer, json={"error": {"message": "SECRET-ERROR"}}, headers={"retry-after-ms": "1"})
        if isinstance(answer, dict):
            return httpx2.Response(200, headers=JSON, stream=Chunks([json.dumps(answer).encode()]))
        return httpx2.Response(200, headers=SSE, stream=Chunks(answer))

    def openai(self, **options):
        return openai.OpenAI(api_key="SECRET-KEY", http_client=httpx2.Client(transport=self), **options)

    def async_openai(self, **options):
        return openai.AsyncOpenAI(api_key="SECRET-KEY", http_client=httpx2.AsyncClient(transport=self), **options)

    def anthropic(self, **options):
        return anthropic.Anthropic(api_key="SECRET-KEY", http_client=httpx2.Client(transport=self), **options)

    def async_anthropic(self):
        return anthropic.AsyncAnthropic(api_key="SECRET-KEY", http_client=httpx2.AsyncClient(transport=self))

    def gemini(self, **options):
        # It takes seconds, which programs that use the other clients need not wait for.
        from google import genai

        clients = {
            "httpx_client": httpx2.Client(transport=self),
            "httpx_async_client": httpx2.AsyncClient(transport=self),
        }
        return genai.Client(api_key="SECRET-KEY", http_options=clients, **options)


def ask(answer=None):
    """One call, which costs $0.012 at the test prices."""
    client = httpx2.Client(transport=Script(answer or response()))
    return client.post("https://api.openai.com/v1/responses", json={"model": "house-model"})
