"""Reads a stream as it stands, without driving the runtime."""


def read(client, id, after=None):
    found = client.read_stream(id, after)
    return found.chunks + (read(client, id, found.cursor) if found.has_more else [])


def values(client, id):
    return [chunk.value for chunk in read(client, id)]


def said(client, id, after=None):
    return [(chunk.step, chunk.attempt, chunk.value) for chunk in read(client, id, after)]
