"""Reads a stream as it stands, without driving the runtime."""

from perdure.client.session import parse
from perdure.sdk.views import StreamPage


def page(client, id, after=None, **more):
    return parse(StreamPage, client.call("stream", id=id, after=after, **more))


def read(client, id, after=None):
    found = page(client, id, after)
    return found.chunks + (read(client, id, found.cursor) if found.has_more else [])


def values(client, id):
    return [chunk.value for chunk in read(client, id)]


def said(client, id, after=None):
    return [(chunk.step, chunk.attempt, chunk.value) for chunk in read(client, id, after)]
