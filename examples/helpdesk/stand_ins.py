"""STAND-INS for the outside world: a shop, and a scripted model that speaks OpenAI's protocol.

Each can be taken down, and each counts what it would have charged for.
"""

from __future__ import annotations

import asyncio
import json
import re
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

ORDERS = {("demo", 81): {"item": "kettle", "price": "29.90"}}

api = FastAPI(docs_url=None, redoc_url=None)
about: dict[str, str] = {}  # for the page: which model answers, and where the console is
down: set[str] = set()
bill = {"model_requests": 0, "refunds": 0}
refunds: dict[str, dict[str, str]] = {}  # by idempotency key


@api.get("/")
async def show() -> dict[str, Any]:
    return {**about, "down": sorted(down), "bill": bill}


@api.put("/down", status_code=204)
async def take_down(services: Annotated[set[Literal["model", "shop"]], Body()]) -> None:
    down.clear()
    down.update(services)


def require(service: str) -> None:
    if service in down:
        # The header keeps OpenAI's SDK from adding retries of its own.
        raise HTTPException(503, f"The {service} is down.", {"x-should-retry": "false"})


@api.get("/shop/orders/{number}")
async def order(number: int, customer: str) -> dict[str, str]:
    require("shop")
    if (customer, number) not in ORDERS:
        raise HTTPException(404, f"There is no order {number}.")
    return ORDERS[customer, number]


@api.post("/shop/orders/{number}/refund")
async def refund(
    number: int, customer: str, idempotency_key: Annotated[str, Header()]
) -> dict[str, str]:
    """It lets every ticket refund the order anew, so that the tour can be taken twice."""
    bought = await order(number, customer)
    if idempotency_key not in refunds:
        refunds[idempotency_key] = {"refunded": bought["price"]}
        bill["refunds"] += 1
    return refunds[idempotency_key]


@api.post("/v1/chat/completions")
async def complete(request: dict[str, Any]) -> StreamingResponse:
    require("model")
    bill["model_requests"] += 1
    return StreamingResponse(chunks(*script(request["messages"])), media_type="text/event-stream")


def script(messages: list[dict[str, Any]]) -> tuple[str, dict[str, str] | None]:
    """What to say, and which tool to call. No model is involved."""
    question = next(each["content"] for each in messages if each["role"] == "user")
    results = [each["content"] for each in messages if each["role"] == "tool"]
    if (number := re.search(r"\d{1,9}", question)) is None:
        return "I am a stand-in with one script. Ask me to refund order 81.", None
    arguments = json.dumps({"order": int(number[0])})
    if not results:
        return "Let me look at that order.", {"name": "look_up_order", "arguments": arguments}
    if "price" in results[-1]:
        said = f"I am sorry about the {json.loads(results[-1])['item']}. I will ask for a refund."
        return said, {"name": "refund_order", "arguments": arguments}
    if "refunded" in results[-1]:
        return f"Your refund of {json.loads(results[-1])['refunded']} is on its way.", None
    return f"I cannot refund that. {results[-1].splitlines()[0]}", None


async def chunks(text: str, tool: dict[str, str] | None) -> AsyncIterator[str]:
    def chunk(delta: dict[str, Any], finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "stand-in"}
        return f"data: {json.dumps({**head, 'choices': [choice]})}\n\n"

    for word in re.findall(r"\s*\S+", text):
        yield chunk({"content": word})
        await asyncio.sleep(0.1)
    if tool is not None:
        call = {"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": tool}
        yield chunk({"tool_calls": [call]})
    yield chunk({}, "stop" if tool is None else "tool_calls")
    yield "data: [DONE]\n\n"
