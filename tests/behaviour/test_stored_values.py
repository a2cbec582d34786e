"""A stored value is rebuilt as it was, whatever has changed since it was stored."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, Generic, TypeVar
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator

from perdure import App, Completion, Event, EventError, InvalidArguments
from tests.behaviour.looking import failure, steps

T = TypeVar("T")
HOUR = timedelta(hours=1)


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    tags: list[str] = []


class Item(BaseModel):
    sku: str


class Page(BaseModel, Generic[T]):
    items: list[T]


def changes(patch):
    return patch.model_dump(exclude_unset=True)


def test_an_unset_field_stays_unset_wherever_a_model_goes(app, client):
    seen, edit = {}, Event("edit", Patch)

    @app.action
    def update(label: str, patch: Patch) -> Patch:
        seen[label] = changes(patch)
        return patch

    @app.action
    def hook(done: Completion) -> None:
        seen["hook"] = changes(done.result)

    @app.workflow
    async def child(ctx, *patches: Patch) -> list[Patch]:
        return list(patches)

    @app.workflow
    async def profile(ctx, patch: Patch) -> Patch:
        patch = await ctx.run(update, "input", patch)
        await ctx.run(update, "cleared", Patch(email=None))
        await ctx.run(update, "event", await ctx.wait_for_event(edit))
        await ctx.run(update, "child", (await ctx.run_workflow(child, Patch(), patch))[1])
        return patch

    handle = client.options(on_complete=hook).start(profile, Patch(name="new"))
    client.send_event(handle.id, edit, Patch(name="new"))
    assert changes(handle.result()) == {"name": "new"}
    client.wait(lambda: "hook" in seen, None)
    assert seen.pop("cleared") == {"email": None}
    assert seen == {label: {"name": "new"} for label in ("input", "event", "child", "hook")}
    # People, and callers in other languages, see every field and nothing else.
    assert handle.status().result == {"name": "new", "email": None, "tags": []}


def test_a_default_that_was_changed_in_place_is_kept(app, client):
    @app.action
    def tagged() -> Patch:
        patch = Patch()
        patch.tags.append("vip")
        return patch

    patch = client.start(tagged).result()
    assert (patch.tags, changes(patch)) == (["vip"], {})


def test_a_resume_tells_apart_calls_that_differ_only_in_what_is_set(app, client, outage, broken):
    cleared = []

    @app.action
    def update(patch: Patch) -> None:
        if changes(patch).keys() & broken:
            raise ConnectionError
        cleared.extend(changes(patch))

    @app.workflow
    async def erase(ctx) -> None:
        errors = []
        for patch in (Patch(name=None), Patch(email=None)):
            try:
                await ctx.run(update, patch)
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    handle = outage(erase, "name")
    client.resume(handle.id)
    handle.result()
    assert cleared == ["email", "name"]


def test_a_generic_model_needs_no_type_argument_but_must_fit(app, client):
    @app.action
    def fetch(is_junk: bool) -> Page[Item]:
        return Page(items=[7 if is_junk else Item(sku="a")])

    assert repr(client.start(fetch, False).result()) == "Page[Item](items=[Item(sku='a')])"
    assert "at .items[0]" in failure(client.start(fetch, True)).message


def test_a_time_that_had_to_be_in_the_future_may_pass(app, runtime, client):
    def future(at):
        if at <= runtime.now():
            raise ValueError("must be in the future")
        return at

    Future = Annotated[datetime, AfterValidator(future)]

    class Meeting(BaseModel):
        at: Future
        prepare_at: datetime

        @field_validator("prepare_at")
        @classmethod
        def not_before_now(cls, at):
            return max(at, runtime.now())

    @dataclass
    class Slot:
        at: datetime

        def __post_init__(self):
            future(self.at)

    @app.action
    def book(meeting: Meeting, at: Future) -> Slot:
        return Slot(at)

    @app.action
    def hold(meeting: Meeting, slot: Slot) -> list[datetime]:
        return [meeting.at, meeting.prepare_at, slot.at]

    @app.workflow
    async def meet(ctx, meeting: Meeting, at: Future) -> list[datetime]:
        slot = await ctx.run(book, meeting, await ctx.wait_for_event("slot", type=Future))
        await ctx.run(book, meeting, at)
        await ctx.sleep(2 * HOUR)
        return await ctx.run(hold, meeting, slot)

    at = runtime.now() + HOUR
    handle = client.start(meet, Meeting(at=at, prepare_at=at), at)
    client.send_event(handle.id, "slot", at)
    assert handle.result() == [at] * 3
    with pytest.raises(InvalidArguments, match="in the future"):
        client.start(meet, {"at": at, "prepare_at": at}, at + 9 * HOUR)


def test_a_validator_is_not_applied_twice(app, client):
    class Price(BaseModel):
        cents: Annotated[int, AfterValidator(lambda cents: cents + 20)]
        code: str | None = None
        coupon: str | None = None

        @model_validator(mode="after")
        def only_one(self):
            assert not {"code", "coupon"} <= self.model_fields_set
            return self

    @app.action
    def echo(price: Price) -> Price:
        return price

    @app.workflow
    async def quote(ctx, price: Price) -> Price:
        return await ctx.run(echo, await ctx.run(echo, price))

    assert changes(client.start(quote, Price(cents=100, code="a")).result()) == {
        "cents": 120,
        "code": "a",
    }


def test_what_comes_from_outside_is_still_validated(app, runtime, client):
    class Bid(BaseModel):
        cents: int = Field(gt=0)

    @app.workflow
    async def auction(ctx, opening: Bid) -> str:
        try:
            await ctx.wait_for_event("bid", type=Bid)
        except EventError as error:
            await ctx.sleep(HOUR)
            return str(error)
        return "accepted"

    with pytest.raises(InvalidArguments, match="greater than 0"):
        client.start(auction, Bid.model_construct(cents=-1))
    handle = client.start(auction, Bid(cents=1))
    client.send_event(handle.id, "bid", {"cents": -1})
    assert "greater than 0" in handle.result()


def shop(seen, *, upgraded):
    app = App()

    class Order(BaseModel):
        sku: str
        key: UUID = Field(default_factory=uuid4)
        if upgraded:
            id: UUID = Field(default_factory=uuid4)
            trace: str = Field(default_factory=lambda: f"tr_{uuid4().hex}")
            placed: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @dataclass
    class Note:
        text: str
        if upgraded:
            id: UUID = field(default_factory=uuid4)

    @app.action
    def place(note: Note) -> Order:
        return Order(sku="placed")

    @app.action
    def handle(order: Order) -> None:
        seen.append(order)

    @app.workflow
    async def buy(ctx, given: Order) -> None:
        placed = await ctx.run(place, Note("made by the workflow"))
        for _ in range(3):
            await ctx.run(handle, given)
            await ctx.run(handle, placed)
            await ctx.sleep(HOUR)

    return app


def test_runs_go_on_when_a_model_gains_a_random_default(launch):
    seen = []
    runtime = launch(shop(seen, upgraded=False))
    handles = [runtime.client.start("buy", {"sku": "given"}) for _ in range(2)]
    runtime.run_until_idle()
    runtime.deploy(shop(seen, upgraded=True))
    for handle in handles:
        handle.result()
        assert len(steps(runtime.client, handle.id)) == 10
    # Each of the four orders has an id of its own, and every step sees the same one.
    after = [(order.key, order.id, order.trace, order.placed) for order in seen[4:]]
    assert (len(after), len(set(after)), len({id for _, id, _, _ in after})) == (8, 4, 4)


def test_a_random_default_that_the_workflow_itself_draws_still_blocks(launch):
    app = App()

    class Payment(BaseModel):
        key: UUID = Field(default_factory=uuid4)

    @app.action
    def pay(payment: Payment) -> None: ...

    @app.workflow
    async def buy(ctx) -> None:
        await ctx.run(pay, Payment())
        await ctx.sleep(HOUR)

    runtime = launch(app)
    handle = runtime.client.start(buy)
    runtime.run_until_idle()
    runtime.deploy(app)
    runtime.advance(2 * HOUR)
    assert handle.status().state == "blocked"


def survey(ran, annotation, answer):
    app = App()

    @app.action
    def ask() -> annotation:
        ran["ask"] += 1
        return answer

    @app.workflow
    async def poll(ctx) -> str:
        return repr(await ctx.run(ask))

    return app


@pytest.mark.parametrize(
    ("wrong", "right", "answer", "shown"),
    [
        (int, float, 4.5, "4.5"),
        (Item, list[Patch], [Patch(name="new")], '"name":"new"'),
        (
            object,
            dict[int, tuple[str, datetime]],
            {1: ("a", datetime(2030, 1, 1, tzinfo=UTC))},
            "a",
        ),
    ],
)
def test_a_result_that_does_not_fit_is_used_after_the_fix(launch, ran, wrong, right, answer, shown):
    runtime = launch(survey(ran, wrong, answer))
    handle = runtime.client.start("poll")
    assert shown in failure(handle).message.partition("It is kept")[2]
    runtime.deploy(survey(ran, right, answer))
    runtime.client.resume(handle.id)
    assert handle.result() == repr(answer)
    assert ran == {"ask": 1}


def test_a_mutation_whose_result_does_not_fit_runs_again(launch, ran):
    def counter(annotation):
        app = App()

        @app.mutation
        def count(tx) -> annotation:
            ran["count"] += 1
            return 1.5

        return app

    runtime = launch(counter(int))
    handle = runtime.client.start("count")
    assert "kept" not in failure(handle).message
    runtime.deploy(counter(float))
    runtime.client.resume(handle.id)
    assert (handle.result(), ran) == (1.5, {"count": 2})


def test_a_replay_compares_all_arguments_but_the_unstable_ones(launch):
    def mailer(subject, patch):
        app = App()

        @app.action(unstable_args=["patch"])
        def mail(subject: str, patch: Patch) -> None: ...

        @app.workflow
        async def notify(ctx) -> None:
            await ctx.run(mail, subject, patch)
            await ctx.sleep(HOUR)

        return app

    runtime = launch(mailer("Hi", Patch(name="a")))
    for subject, state in [("Hi", "completed"), ("Bye", "blocked")]:
        runtime.deploy(mailer("Hi", Patch(name="a")))
        handle = runtime.client.start("notify")
        runtime.run_until_idle()
        runtime.deploy(mailer(subject, Patch(email="b")))
        runtime.advance(2 * HOUR)
        assert handle.status().state == state
