"""Points the step function at its secrets. The template says where each is, and holds no value."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from aws_cdk import Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_ssm as ssm

from perdure.errors import DefinitionError
from perdure.model.topology import SECRET_PREFIX, SecretSource
from perdure_cdk import encryption

Stored: TypeAlias = secretsmanager.ISecret | ssm.IParameter
# With a name, it is that field of a JSON object.
Secret: TypeAlias = Stored | tuple[Stored, str]

# It is not empty, since SDKs refuse to make a client without a key.
PLACEHOLDER = "placeholder-only-steps-get-this-secret"
# An ARN's length is not known until it is deployed.
_ARN_BYTES = 140


class Secrets:
    def __init__(self, given: Mapping[str, Secret], environment: Mapping[str, str]) -> None:
        self._given = {name: _checked(name, each, environment) for name, each in given.items()}
        self.placeholders = dict.fromkeys(given, PLACEHOLDER)

    @property
    def size(self) -> int:
        """About how many bytes of the step function's environment say where the secrets are."""
        return sum(
            len(SECRET_PREFIX + name + field) + _ARN_BYTES
            for name, (_, field) in self._given.items()
        )

    def give_to(self, function: lambda_.Function, role: iam.Role) -> None:
        for name, (stored, field) in self._given.items():
            if hasattr(stored, "secret_arn"):
                source = SecretSource("secretsmanager", _allow_secret(role, stored), field)
            else:
                # Only its own grant knows the key that a SecureString was declared with.
                stored.grant_read(role)
                source = SecretSource("ssm", _id(role, stored, stored.parameter_name), field)
            function.add_environment(SECRET_PREFIX + name, source.to_text())


def _allow_secret(role: iam.Role, secret: secretsmanager.ISecret) -> str:
    """Returns the id to read it by."""
    arn = secret.secret_full_arn or f"{secret.secret_arn}-??????"
    role.add_to_policy(
        iam.PolicyStatement(actions=["secretsmanager:GetSecretValue"], resources=[arn])
    )
    if secret.encryption_key is not None:
        encryption.allow(role, secret.encryption_key, ["kms:Decrypt"], ["secretsmanager"])
    # AWS mistakes the end of a name like "openai-apikey" in a partial ARN for its random suffix.
    return secret.secret_full_arn or _id(role, secret, secret.secret_arn.partition(":secret:")[2])


def _id(role: iam.Role, stored: Any, name: str) -> str:
    """The name finds it only in the function's own account and region."""
    stack = Stack.of(role)
    if name and (stored.env.account, stored.env.region) == (stack.account, stack.region):
        return name
    return str(stored.secret_arn if hasattr(stored, "secret_arn") else stored.parameter_arn)


def _checked(name: str, secret: Secret, environment: Mapping[str, str]) -> tuple[Any, str]:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]+", name):
        raise DefinitionError(
            f"secrets cannot set {name!r:.80}: Lambda takes names of two or more letters, digits "
            "and underscores that start with a letter."
        )
    if name.startswith("PERDURE_"):
        raise DefinitionError(f"secrets cannot set {name}: PERDURE_ names are Perdure's.")
    if name in environment:
        raise DefinitionError(f"{name} is in both environment and secrets. Keep one.")
    stored, field = secret if isinstance(secret, tuple) and len(secret) == 2 else (secret, "")
    is_stored = hasattr(stored, "secret_arn") or hasattr(stored, "parameter_arn")
    if not is_stored or not isinstance(field, str):
        # It may well be the key itself, so only its type is shown.
        raise DefinitionError(
            f"secrets[{name!r}] must be a Secrets Manager secret, an SSM parameter, or a pair of "
            f"one and the name of a JSON field, not a {type(secret).__name__}. For one that "
            "exists, use Secret.from_secret_name_v2(stack, id, name)."
        )
    return stored, field
