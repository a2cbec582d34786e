"""Stands for the real AWS on loopback, and keeps a process from reaching anything else."""

import json
import re
import socket
from dataclasses import dataclass
from datetime import UTC, datetime

ROLE = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId>
<SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken>
<Expiration>2200-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"""
PROFILES = """
[profile night]
aws_access_key_id = NIGHT
aws_secret_access_key = dummy
region = eu-west-1
endpoint_url = {url}
[profile admin]
role_arn = arn:aws:iam::111111111111:role/admin
source_profile = night
region = eu-north-1
endpoint_url = {url}
"""


@dataclass
class Request:
    key: str
    region: str
    service: str
    signed_at: datetime


class FakeAws(list):
    """A WSGI app, and the list of its requests."""

    def __call__(self, environ, respond):
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        signed = re.search(r"Credential=(\w+)/\d+/(.+?)/(.+?)/", environ["HTTP_AUTHORIZATION"])
        self.append(Request(*signed.groups(), moment(environ["HTTP_X_AMZ_DATE"])))
        respond("200 OK", [("Content-Type", "application/json")])
        reply = json.dumps({"content": [{"type": "text", "text": "real"}]}).encode()
        return [{"sts": ROLE, "s3": b""}.get(signed[3], reply)]

    def signers(self):
        return [(each.service, each.key, each.region) for each in self]


def moment(text):
    return datetime.strptime(text, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)


def settings(url, folder):
    """The whole of a user's AWS environment."""
    (folder / "config").write_text(PROFILES.format(url=url))
    return {
        "AWS_ACCESS_KEY_ID": "MINE",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-west-2",
        "AWS_ENDPOINT_URL": url,
        "AWS_CONFIG_FILE": str(folder / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "*",
    }


def confine(monkeypatch, port):
    """Every connection starts with a lookup, and only the fake's address has an answer."""
    look_up = socket.getaddrinfo

    def only_the_fake(host, wanted, *args, **kwargs):
        assert (host, wanted) == ("127.0.0.1", port), f"A request was bound for {host}:{wanted}."
        return look_up(host, wanted, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_fake)
