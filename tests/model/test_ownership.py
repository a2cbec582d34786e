"""Only the model changes the fields that decide a row's phase, or when it is due."""

import ast
from pathlib import Path

from perdure.model import records

PACKAGE = Path(records.__file__).parents[1]
OWNED = {"state", "due_at", "patrol_at", "alarm_at", "rewinding", "cancel_requested", "wakes"}
OWNED |= {"token", "held_by", "sent_at", "withdrawn", "attempts", "echo_rank"}
# These set fields of the same names on a limiter, which is neither a workflow nor a step.
LIMITER = {("limits.py", "due_at"), ("limits.py", "alarm_at")}


def fields_set(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("._replace"):
            yield from (keyword.arg for keyword in node.keywords)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "Update":
            changes = (each for each in node.args[1:3] if isinstance(each, ast.Dict))
            yield from (key.value for each in changes for key in each.keys if key)


def test_the_engine_leaves_transitions_to_the_model():
    assert set(fields_set("row._replace(state=1); Update(row, {'due_at': 0})")) <= OWNED
    files = [*PACKAGE.glob("engine/**/*.py"), *PACKAGE.glob("operations/*.py")]
    found = {(path.name, name) for path in files for name in fields_set(path.read_text())}
    assert {each for each in found if each[1] in OWNED} == LIMITER
