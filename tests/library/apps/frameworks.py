"""`frameworks.py NAME` makes the calls of one framework to the provider at OPENAI_BASE_URL, for tenants a and b."""

import asyncio
import os
import sys

import thinkmeter

URL = os.environ["OPENAI_BASE_URL"]
HELLO = [{"role": "user", "content": "Hello"}]
BEDROCK_MODEL = "anthropic.claude-sonnet-4-5-20250929-v1:0"


def for_both_tenants_at_once(work):
    async def for_tenant(tenant, times):
        async with thinkmeter.task("async", tenant=tenant):
            for _ in range(times):
                await work()

    async def both():
        await asyncio.gather(for_tenant("a", 1), for_tenant("b", 2))

    asyncio.run(both())


def langchain():
    from langchain_core.output_parsers import StrOutputParser
    from langchain_openai import ChatOpenAI

    chain = ChatOpenAI(model="house-model", stream_usage=True) | StrOutputParser()
    with thinkmeter.task("sync", tenant="a"):
        assert chain.batch(["one", "two"]) == ["ok", "ok"]
    assert "".join(thinkmeter.task("sync", tenant="b")(lambda: chain.stream("three"))()) == "ok"

    async def work():
        assert "".join([piece async for piece in chain.astream("four")]) == "ok"

    for_both_tenants_at_once(work)


def langgraph():
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph

    model, builder = ChatOpenAI(model="house-model", stream_usage=True), StateGraph(MessagesState)
    for name in ("left", "right"):
        builder.add_node(name, thinkmeter.task(name)(lambda state: {"messages": [model.invoke(state["messages"])]}))
        builder.add_edge(START, name)
    graph = builder.compile()

    def stream():
        with thinkmeter.task("sync", tenant="a"):
            yield from graph.stream({"messages": HELLO}, stream_mode="messages")

    assert list(stream())
    for_both_tenants_at_once(lambda: graph.ainvoke({"messages": HELLO}))


def litellm():
    import litellm

    bedrock = {"model": f"bedrock/converse/{BEDROCK_MODEL}", "messages": HELLO, "aws_bedrock_runtime_endpoint": URL}
    with thinkmeter.task("sync", tenant="a"):
        litellm.completion(model="openai/house-model", messages=HELLO)
        litellm.completion(**bedrock)
        assert list(litellm.completion(**bedrock, stream=True))

    async def work():
        assert [piece async for piece in await litellm.acompletion(**bedrock, stream=True)]

    for_both_tenants_at_once(work)


def agents():
    import agents

    @agents.function_tool
    def look_up() -> str:
        return "found"

    agent = agents.Agent(name="helper", model="house-model", tools=[look_up])

    async def work():
        assert (await agents.Runner.run(agent, "Hello")).final_output == "ok"
        assert [event async for event in agents.Runner.run_streamed(agent, "Hello").stream_events()]

    for_both_tenants_at_once(work)


def aiobotocore():
    """aioboto3's clients are these."""
    from aiobotocore.session import get_session

    request = {"modelId": BEDROCK_MODEL, "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}

    async def work():
        async with get_session().create_client("bedrock-runtime", endpoint_url=URL) as client:
            await client.converse(**request)
            assert [event async for event in (await client.converse_stream(**request))["stream"]]

    for_both_tenants_at_once(work)


def refused(name):
    """The tenant "spent" has a budget with nothing left."""
    for number, attempt in enumerate(_ATTEMPTS[name]()):
        try:
            with thinkmeter.task("refused", tenant="spent"):
                attempt()
        except thinkmeter.BudgetExceeded:
            continue
        sys.exit(f"Attempt {number} was not refused")


def _litellm_attempts():
    import litellm
    from litellm import acompletion, completion

    chat = {"model": "openai/house-model", "messages": HELLO}
    bedrock = {"model": f"bedrock/converse/{BEDROCK_MODEL}", "messages": HELLO, "aws_bedrock_runtime_endpoint": URL}
    router = litellm.Router([{"model_name": "any", "litellm_params": {"model": "openai/house-model"}}], num_retries=2)
    return [
        lambda: completion(**chat, num_retries=2),
        lambda: asyncio.run(acompletion(**chat, num_retries=2)),
        lambda: list(completion(**bedrock, stream=True)),
        lambda: list(completion("gemini/house-model", HELLO, api_base=f"{URL}/v1beta", api_key="key", stream=True)),
        lambda: litellm.responses(model="openai/house-model", input="Hello"),
        lambda: router.completion("any", HELLO),
        lambda: asyncio.run(router.acompletion("any", HELLO)),
    ]


def _langchain_attempts():
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="house-model")
    return [lambda: model.invoke("Hello"), lambda: asyncio.run(model.ainvoke("Hello"))]


def _agents_attempts():
    import agents

    return [lambda: asyncio.run(agents.Runner.run(agents.Agent(name="helper", model="house-model"), "Hello"))]


def _aiobotocore_attempts():
    from aiobotocore.session import get_session

    async def converse():
        async with get_session().create_client("bedrock-runtime", endpoint_url=URL) as client:
            await client.converse(modelId=BEDROCK_MODEL, messages=[{"role": "user", "content": [{"text": "Hello"}]}])

    return [lambda: asyncio.run(converse())]


_ATTEMPTS = {
    "litellm": _litellm_attempts,
    "langchain": _langchain_attempts,
    "langgraph": list,
    "agents": _agents_attempts,
    "aiobotocore": _aiobotocore_attempts,
}

if __name__ == "__main__":
    thinkmeter.instrument()
    globals()[sys.argv[1]]()
    refused(sys.argv[1])
