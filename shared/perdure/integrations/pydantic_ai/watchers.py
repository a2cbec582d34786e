"""Finds the hooks and wrappers that would see a dynamic tool's arguments before their validation.

Outside a workflow they see validated ones. The tool's validator exists only in a step, so where
there is such a watcher, a step first checks that validation leaves the given values as they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequiredToolset,
    CombinedToolset,
    RunContext,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.capabilities import Hooks
from pydantic_ai.capabilities.abstract import _held_capabilities
from pydantic_ai.capabilities.hooks import _filter_tool_entries
from pydantic_ai.durable_exec._toolset import DurableDynamicToolset, DynamicToolInfo

# Those that get validated arguments.
_HOOKS = (
    "wrap_tool_validate",
    "after_tool_validate",
    "wrap_tool_execute",
    "before_tool_execute",
    "after_tool_execute",
    "on_tool_execute_error",
)


class CheckedToolset(DurableDynamicToolset[Any]):
    """Gives a watched tool the step of an `args_validator`, even if it has none.

    The tool's own step would be too late, since a watcher may turn the call down. A deferred tool
    gets that step too, so that nobody is asked to approve an invalid call.
    """

    def _tool_for_info(self, name: str, info: DynamicToolInfo) -> ToolsetTool[Any]:
        tool = super()._tool_for_info(name, info)

        async def check(run: RunContext[Any], /, **args: Any) -> None:
            if info.tool_def.defer or watchers_of(run, self.id):
                assert self._validate_args_operation is not None
                config = self._resolve_validation_config(tool, name)
                assert config is not False  # Pydantic AI refuses a dynamic tool that is no step
                await self._validate_args_operation(
                    name, args, ctx=self._ctx_for_unit(run), tool=tool, config=config
                )

        return tool if info.has_args_validator else replace(tool, args_validator_func=check)


def watchers_of(run: RunContext[Any], toolset_id: str | None) -> list[str]:
    """The names of those that see the call that `run` is making."""
    call, manager = run._tool_call, run.tool_manager
    if call is None or manager is None:
        return []
    root = manager.root_capability
    found = []
    for capability in _held_capabilities(root) if root is not None else ():
        for hook in _HOOKS:
            entries = capability._get(hook) if isinstance(capability, Hooks) else []
            if _is_users(getattr(capability, hook)) or _filter_tool_entries(entries, call=call):
                found.append(f"{type(capability).__name__}.{hook}")
    for toolset in _around(manager.toolset, toolset_id):
        asks = isinstance(toolset, ApprovalRequiredToolset) and toolset.approval_required_func
        if _is_users(toolset.call_tool) or (asks and _is_users(asks)):
            found.append(type(toolset).__name__)
    return found


def _is_users(function: object) -> bool:
    """Pydantic AI's own hooks and wrappers, and this adapter's, only pass the arguments on."""
    module = getattr(function, "__module__", None) or ""
    return module.partition(".")[0] not in ("pydantic_ai", "perdure")


def _around(toolset: AbstractToolset[Any], id: str | None) -> Iterator[AbstractToolset[Any]]:
    """The dynamic toolset with this id, and each toolset that a call passes on its way there."""
    if isinstance(toolset, CheckedToolset):
        if toolset.id == id:
            yield toolset
    elif isinstance(toolset, WrapperToolset | CombinedToolset):
        inner = [toolset.wrapped] if isinstance(toolset, WrapperToolset) else toolset.toolsets
        if path := [each for child in inner for each in _around(child, id)]:
            yield from (*path, toolset)
