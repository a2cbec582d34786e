"""Whatever type a field has, an update stores it so that it can be read and compared."""

import pytest

from perdure import App
from perdure.model.records import Step
from perdure.model.writes import Create, Update
from perdure.testing import LocalRuntime
from perdure_functions.container import Container


@pytest.mark.parametrize(
    "change",
    [{"handling": (3, 4)}, {"result": b"j1"}, {"hook": True}, {"task": ".1"}, {"attempts": 2}],
    ids=str,
)
def test_an_update_is_read_back_as_it_was_written(change):
    step = Step("run", 0, "id", "action", "name", "pending", b"j{}", 0)
    with LocalRuntime(App()) as runtime:
        db = Container(runtime.app, runtime.deployment, runtime.account.aws("step")).engine.db
        db.write(Create(step))
        assert not db.attempt(Update(step, {"rounds": 1}, expect=change))
        db.write(Update(step, change))
        assert db.get(Step, "run", 0) == step._replace(**change)
        assert db.attempt(Update(step, {"rounds": 1}, expect=change))
