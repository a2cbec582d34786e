"""Makes a Pydantic AI agent durable. It needs the extra `pydantic-ai`."""

from perdure.integrations.pydantic_ai.durability import PerdureDurability

__all__ = ["PerdureDurability"]
