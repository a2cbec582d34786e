"""The web server. It keeps nothing: any copy of it can serve any ticket, also after a restart."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse

from perdure import AsyncClient, PerdureError, Unavailable

# To be replaced by whoever has signed in.
CUSTOMER = "demo"
STATUSES = {LookupError: 404, ValueError: 400, Unavailable: 503}

api = FastAPI(title="Helpdesk", docs_url=None, redoc_url=None)
client = AsyncClient.connect()  # to PERDURE_STACK or PERDURE_URL


@api.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


@api.post("/tickets")
async def open_ticket(
    question: Annotated[str, Body(embed=True, min_length=1, max_length=4000)],
) -> dict[str, str]:
    handle = await client.start("ticket", CUSTOMER, question)
    return {"id": handle.id}


@api.get("/tickets/{id}")
async def show_ticket(id: str) -> dict[str, Any]:
    status, steps = await client.status(id), await client.list_steps(id)
    return {
        "state": status.state,
        "answer": status.result,
        "error": status.error and status.error.message,
        "approval": status.custom_status,
        "steps": [{"name": step.name, "state": step.state} for step in steps.items],
    }


@api.get("/tickets/{id}/tokens")
async def stream_tokens(
    id: str, last_event_id: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    """Server-sent events. A browser that reconnects, as after a resume, goes on where it was."""
    await client.read_stream(id, last_event_id, limit=1)  # a wrong id or cursor is refused here

    async def events() -> AsyncIterator[str]:
        yield "retry: 500\n\n"
        async for chunk in client.stream(id, after=last_event_id):
            text = f" [{chunk.dropped}]" if chunk.dropped else chunk.value
            token = {"step": chunk.step, "attempt": chunk.attempt, "text": text}
            yield f"id: {chunk.cursor}\ndata: {json.dumps(token)}\n\n"
        # A failed ticket may be resumed, so there the browser goes on reconnecting.
        if (await client.status(id)).state == "completed":
            yield "event: done\ndata: {}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@api.post("/approvals", status_code=204)
async def answer_approval(id: Annotated[str, Body()], approved: Annotated[bool, Body()]) -> None:
    await client.send_event(event_id=id, value=approved)


@api.post("/tickets/{id}/resume", status_code=204)
async def resume_ticket(id: str) -> None:
    await client.resume(id)


@api.exception_handler(PerdureError)
async def refuse(request: Request, error: PerdureError) -> JSONResponse:
    status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 409)
    return JSONResponse({"detail": str(error)}, status)
