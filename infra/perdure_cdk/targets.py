"""EventBridge targets that make a client request from each event, and lose none that fails."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import jsii
from aws_cdk import Names, Stack, Tokenization
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from pydantic_core import PydanticSerializationError, to_jsonable_python

from perdure.errors import DefinitionError, InvalidRequest
from perdure.model.tags import check_tags
from perdure_cdk.manifest import Manifest

_MAX_TEMPLATE = 8192
_STEP = r"\.([\w:/-]+)|\[(\d+)\]"
_SERVICE = "events.amazonaws.com"


class Text:
    """A template that gives a string, as an id must be, even if the field is a number."""

    def __init__(self, template: str) -> None:
        self.template = template


class Targets:
    def __init__(self, function: lambda_.Function, dead_letters: sqs.Queue) -> None:
        self._function = function
        self._dead_letters = dead_letters
        self._rules: set[str] = set()
        # Naming each rule would make this stack depend on the rule's, which depends on this one.
        own_rules = Stack.of(function).format_arn(service="events", resource="rule/*")
        dead_letters.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal(_SERVICE)],
                actions=["sqs:SendMessage"],
                resources=[dead_letters.queue_arn],
                conditions={"ArnLike": {"aws:SourceArn": own_rules}},
            )
        )

    def add(self, rule: events.Rule, request: Mapping[str, object]) -> None:
        # A "<" in a constant would read as the start of a placeholder.
        compiled = json.dumps(_compile(request), separators=(",", ":")).replace("<", r"\u003c")
        template = f'{{"request":{compiled},"event":<aws.events.event.json>}}'
        if len(template) > _MAX_TEMPLATE:
            raise DefinitionError(
                f"The request for rule {rule.node.path} takes {len(template):,} characters; "
                f"EventBridge allows {_MAX_TEMPLATE:,}. Move constants into the workflow."
            )
        if rule.node.path not in self._rules:
            self._rules.add(rule.node.path)
            lambda_.CfnPermission(
                rule,
                f"Allow{Names.unique_id(self._function)}",
                action="lambda:InvokeFunction",
                function_name=self._function.function_arn,
                principal=_SERVICE,
                source_arn=rule.rule_arn,
            )
        config = events.RuleTargetConfig(
            arn=self._function.function_arn,
            input=_Template(template),
            dead_letter_config=events.CfnRule.DeadLetterConfigProperty(
                arn=self._dead_letters.queue_arn
            ),
        )
        rule.add_target(_Target(config))


def check_arguments(manifest: Manifest, name: str, args: Mapping[str, object]) -> None:
    if (parameters := manifest.parameters.get(name)) is None:
        known = ", ".join(sorted(manifest.parameters)) or "none"
        raise DefinitionError(f"The app has no workflow or step named {name!r}. It has: {known}.")
    takes = f"It takes: {', '.join(parameters.names) or 'nothing'}."
    if not parameters.open and (unknown := [key for key in args if key not in parameters.names]):
        raise DefinitionError(f"{name} has no argument {unknown[0]!r}. {takes}")
    if missing := [key for key in parameters.required if key not in args]:
        raise DefinitionError(f"{name} needs the argument {missing[0]!r}. {takes}")


def tag_templates(tags: Mapping[str, str]) -> dict[str, Text]:
    try:
        return {key: Text(value) for key, value in check_tags(tags).items()}
    except InvalidRequest as error:
        raise DefinitionError(str(error)) from None


def _compile(value: object) -> dict[str, Any]:
    """The form that `on_event` fills: every node says what it is, so no constant is misread."""
    match value:
        case Text(template=template):
            return {"text": _parts(template)}
        case str():
            parts = _parts(value)
            return parts[0] if len(parts) == 1 else {"text": parts}
        case Mapping():
            return {"object": {name: _compile(member) for name, member in value.items()}}
        case list() | tuple():
            return {"list": [_compile(item) for item in value]}
    try:
        return {"constant": to_jsonable_python(value)}
    except PydanticSerializationError as error:
        raise DefinitionError(f"{value!r:.80} cannot be sent as JSON.") from error


def _parts(text: str) -> list[dict[str, Any]]:
    if text == "$" or text.startswith("$."):
        return [_field(text)]
    parts = []
    for piece in filter(None, re.split(r"(\$\{Token\[[^\]]+\]\})", text)):
        token = Tokenization.reverse_complete_string(piece)
        parts.append(
            _field(token.path) if isinstance(token, events.EventField) else {"constant": piece}
        )
    return parts or [{"constant": ""}]


def _field(path: str) -> dict[str, Any]:
    if not re.fullmatch(rf"\$(?:{_STEP})*", path):
        raise DefinitionError(
            f"{path!r} is not a path to one field of the event, such as $.detail.items[0].id."
        )
    return {"field": [name or int(index) for name, index in re.findall(_STEP, path)]}


class _Template(events.RuleTargetInput):
    def __init__(self, template: str) -> None:
        super().__init__()
        self._template = template

    def bind(self, rule: object) -> events.RuleTargetInputProperties:
        return events.RuleTargetInputProperties(input_template=self._template)


@jsii.implements(events.IRuleTarget)
class _Target:
    def __init__(self, config: events.RuleTargetConfig) -> None:
        self._config = config

    def bind(self, rule: object, id: str | None = None) -> events.RuleTargetConfig:
        return self._config
