"""Perdure's Lambda functions: one thin module each, whose `handler` is the entry point."""

# Powertools goes before pydantic: if it finds that loaded, it builds its models of every AWS
# event, which adds a quarter to a cold start.
import aws_lambda_powertools.utilities.batch  # noqa: F401
