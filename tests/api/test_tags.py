"""Tags and several statuses over HTTP."""

from urllib.parse import urlencode


def start(http, id, tags):
    reply = http("POST /workflows", {"workflow": "echo", "options": {"id": id, "tags": tags}})
    assert reply.status == 201


def test_a_query_selects_by_tags_and_a_body_deletes_by_them(http):
    odd = {"a]=[&": "b c&d"}
    start(http, "a", {"customer": "acme", **odd})
    start(http, "b", {"customer": "acme"})
    start(http, "c", {})

    def listed(query):
        return [each["id"] for each in http(f"GET /workflows?{query}").json["items"]]

    assert listed("tags[customer]=acme&state=completed&limit=5") == ["a", "b"]
    assert listed(urlencode({f"tags[{key}]": value for key, value in odd.items()})) == ["a"]
    assert http("GET /workflows/b").json["tags"] == {"customer": "acme"}
    assert http("POST /bulk/cleanup", {"tags": odd}).json["counts"] == {"deleted": 1}
    found = http("POST /bulk/status", {"ids": ["c", "a", "b"]}).json
    assert [each["id"] for each in found] == ["c", "b"]


def test_a_filter_that_is_miswritten_is_refused_not_passed_over(http):
    for line, message in [
        ("GET /workflows?tags=customer:acme", "tags[key]=value"),
        ("GET /workflows?tags[a]=1&tags=2", "tags[key]=value"),
        ("GET /workflows?tags[a]=1&tags[a]=2", "more than once"),
        ("GET /workflows?tags[]=1", "cannot be empty"),
        ("GET /pools?tags[a]=1", "does not take 'tags[a]'"),
        ("POST /bulk/cleanup?tags[a]=1", "does not take 'tags[a]'"),
    ]:
        reply = http(line)
        assert (reply.status, message in reply.message) == (400, True), reply
