"""`current_context()`, by which a library's adapter finds the workflow that calls it."""

import asyncio

from perdure import current_context


def test_a_library_finds_the_context_in_a_workflow_and_its_tasks_and_nowhere_else(app, client):
    @app.action
    def is_outside() -> bool:
        return current_context() is None

    async def library():
        ctx = current_context()
        return [ctx.workflow_id, await ctx.run(is_outside)]

    @app.workflow
    async def flow(ctx):
        return [await library(), await asyncio.create_task(library())]

    handles = [client.options(id=name).start(flow) for name in ("a", "b")]

    assert [handle.result() for handle in handles] == [[["a", True]] * 2, [["b", True]] * 2]
    assert current_context() is None
