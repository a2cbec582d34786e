"""Writes a program as Python, and loads it as a module would be loaded.

The workflow notes all that it receives in `got`, under a label that names the item and the call.
No label is passed to Perdure, so the notes show who got what without helping the matcher.
"""

import linecache
import random

MEMOS = {
    "time": 'ctx.now().strftime("%d-%b-%H:%M")',
    "isotime": "ctx.now().isoformat()",
    "uuid": "str(ctx.uuid4())",
    "random": 'f"random-{ctx.random.getrandbits(48)}"',
    "counter": 'f"invoice-{len(invoiced) + 1}"',
    "previous": '"after-" + "".join(done[-1:])',
    "early uuid": "key",
    "result": "last",
    "text": "TEXT",
    "address": "ADDRESSES[item]",
}
_NOTED_AS = {
    **dict.fromkeys(["time", "isotime", "counter", "previous"], "memo"),
    **dict.fromkeys(["uuid", "random"], "id"),
}
_ENDINGS = {
    "first": "raise errors[0]",
    "group": 'raise ExceptionGroup("some failed", errors)',
    "cause": 'raise RuntimeError(f"{len(errors)} failed") from errors[0]',
    "count": 'raise RuntimeError(f"{len(errors)} failed")',
}


def write(program):
    moved = ["# A comment that moves every line below it.", ""] * _has(program, "moved lines")
    lines = [
        "import asyncio",
        "",
        *moved,
        *_constants(program),
        "",
        "",
        *(line for function in children(program) for line in _child(function)),
        "async def work(ctx, got):",
        "    errors, failed, done, invoiced = [], [], [], []",
        *_indent([*moved, *_items(program), *_end(program)]),
        "",
        "",
        "async def batch(ctx):",
        "    got = {}",
        "    try:",
        "        await work(ctx, got)",
        "    except Exception:",
        "        failed_with(got)",
        "        raise",
        "    return got",
    ]
    return "\n".join(lines) + "\n"


def load(program, names):
    """The module's globals, which start as `names`."""
    text, file = write(program), f"/generated/batch_{program.seed}.py"
    if program.has_source:
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    module = {"__name__": f"batch_{program.seed}", "__file__": file, **names}
    exec(compile(text, file, "exec"), module)
    return module


def unload(program):
    linecache.cache.pop(f"/generated/batch_{program.seed}.py", None)


def children(program):
    """The functions that are called through a child workflow."""
    return sorted({part.function for part in program.parts if part.kind == "child"})


def _child(function):
    return [
        f'async def {function}_in_child(ctx, first: str, second: str = "", third: str = ""):',
        f"    return await ctx.run({function}, first, second, third)",
        "",
        "",
    ]


def _has(program, edit):
    return program.edited and program.edit == edit


def _context(program, part):
    return "ctx.options(unstable_args=True)" if program.unstable and part.memo == "text" else "ctx"


def _indent(lines, levels=1):
    return [line and "    " * levels + line for line in lines]


def _constants(program):
    unlucky = random.Random(program.seed).choice(program.items)
    yield f"ITEMS = {list(program.items)}"
    if any(part.kind == "sleep" and not part.anonymous for part in program.parts):
        seconds = random.Random(program.seed).sample(range(5, 50, 5), len(program.items))
        yield f"DELAYS = {dict(zip(program.items, seconds, strict=True))}"
    if program.edit == "changed string":
        yield f"TEXT = {'new-text' if program.edited else 'old-text'!r}"
    if program.edit == "corrected argument":
        typo = {} if program.edited else {unlucky: f"{unlucky}@typo"}
        yield f"ADDRESSES = { ({item: f'{item}@home' for item in program.items} | typo) }"
    if program.edit == "own bug":
        priced = [item for item in program.items if program.edited or item != unlucky]
        yield f"PRICES = {dict.fromkeys(priced, 5)}"


def _items(program):
    """The lines that do every item's work."""
    if program.shape == "map":
        return [line for part in program.parts for line in _map(program, part)]
    work, helper = _work(program), []
    if program.helper:
        helper, work = ["", "async def handle(item):", *_indent(work), ""], ["await handle(item)"]
    gathers_errors = program.shape == "gather" and program.collects and not program.compensation
    if gathers_errors and not any("errors" in part.condition for part in program.parts):
        each, options = work, ", return_exceptions=True"
    else:
        each, options = _guarded(program, work), ""
    if program.scoped:
        each = ["with ctx.scope(item):", *_indent(each)]
    if program.shape == "semaphore":
        helper.append(f"slots = asyncio.Semaphore({program.width})")
        each = ["async with slots:", *_indent(each)]
    one = ["async def one(item):", *_indent(each), ""]

    match program.shape:
        case "chain" if program.seed % 2:
            return [*helper, *(ln for item in program.items for ln in [f"item = {item!r}", *each])]
        case "chain" | "loop":
            return [*helper, "for item in ITEMS:", *_indent(each)]
        case "queue":
            return [
                *helper,
                "queue = asyncio.Queue()",
                "for each in ITEMS:",
                "    queue.put_nowait(each)",
                "",
                "async def worker():",
                "    while not queue.empty():",
                "        item = queue.get_nowait()",
                *_indent(each, 2),
                "",
                "await asyncio.gather(worker(), worker())",
            ]
        case "taskgroup":
            group = ["for item in ITEMS:", "    group.create_task(one(item))"]
            return [*helper, *one, "async with asyncio.TaskGroup() as group:", *_indent(group)]
    gather = f"outcomes = await asyncio.gather(*(one(item) for item in ITEMS){options})"
    return [*helper, *one, gather, "errors += [each for each in outcomes if each is not None]"]


def _map(program, part):
    label = "{item} " + part.name
    noting, words = _arguments(part, label)
    target = part.function
    if part.kind == "child":
        target = f"{part.function}_in_child"
    options = f"limit={program.width}, return_exceptions={program.collects}"
    return [
        "orders = {}",
        "for item in [each for each in ITEMS if each not in failed]:",
        *_indent([*noting, f"orders[item] = {_formatted(words)}"]),
        f"outcomes = await {_context(program, part)}.map({target}, orders.values(), {options})",
        "for item, outcome in zip(orders, outcomes):",
        "    if isinstance(outcome, ConnectionError):",
        "        errors.append(outcome)",
        "        failed.append(item)",
        "    else:",
        f'        got[f"{label}"] = outcome',
        "        done.append(item)",
    ]


def _guarded(program, work):
    handler = []
    if program.compensation == "refund in the handler":
        handler = _refund()
    elif program.compensation == "alert in the handler":
        handler = ['got[f"{item} alert"] = await ctx.run(alert, item)']
    if program.collects:
        handler += ["errors.append(error)", "failed.append(item)"]
    elif handler:
        handler.append("raise")
    else:
        return work
    lines = ["try:", *_indent(work), "except (ConnectionError, KeyError) as error:"]
    lines += _indent(handler)
    if program.compensation == "refund after the handler":
        lines += ["if item in failed:", *_indent(_refund())]
    return lines


def _refund():
    return [
        'if receipt := got.get(f"{item} charge"):',
        '    got[f"{item} refund"] = await ctx.run(refund, item, receipt)',
    ]


def _end(program):
    lines = {
        "": [],
        "index": ['got["all index"] = await ctx.run(rebuild_index)'],
        "summary": ['got["all summary"] = await ctx.run(summary, f"{len(done)}-done")'],
        "alert": ["if errors:", '    got["all alert"] = await ctx.run(alert, "all")'],
    }[program.afterwards]
    if program.compensation == "refund at the end":
        lines += ["for item in failed:", *_indent(_refund())]
    if program.collects:
        lines += ["if errors:", f"    {_ENDINGS[program.ending]}"]
    return lines


def _work(program):
    """The lines that do one item's work."""
    lines, depth = ['last = "-"'], 0
    if any(part.memo == "early uuid" for part in program.parts):
        lines.append('key = got[f"{item} id"] = str(ctx.uuid4())')
    for at, part in enumerate(program.parts):
        lines += _indent(_part(program, part), depth)
        depth += part.gates
        if at == 0 and program.edit == "own bug":
            lines.append("assert PRICES[item]")
    return [*lines, "done.append(item)"]


def _part(program, part):
    label = "{item} " + part.name + "-{n}" * part.inner
    lines = _calls(part, label, _context(program, part))
    if part.inner:
        scope = [f'with ctx.scope(f"{part.name}-{{n}}"):'] * (program.scoped and program.seed % 2)
        lines = ["for n in range(2):", *_indent([*scope, *_indent(lines, len(scope))])]
    if part.condition:
        lines = [f"if {part.condition}:", *_indent(lines)]
    if part.otherwise:
        words = ", ".join(["item", '"other"', *[repr(part.word)] * bool(part.word)])
        call = f"ctx.run({part.otherwise}, {words})"
        lines += ["else:", f'    last = got[f"{label}-other"] = await {call}']
    return lines


def _calls(part, label, ctx):
    noting, words = _arguments(part, label)
    arguments = _formatted(words) if part.joined or len(words) > 3 else ", ".join(words)
    receive = f'last = got[f"{label}"] = await'
    step = [*noting, f"{receive} {ctx}.run({part.function}, {arguments})"]
    counted = ["invoiced.append(item)"] * (part.memo == "counter")
    match part.kind:
        case "child":
            return [*noting, f"{receive} {ctx}.run_workflow({part.function}_in_child, {arguments})"]
        case "number":
            return [f"{receive} ctx.run(next_number)"]
        case "log":
            memo = "memo" if part.memo else '"next-item"'
            return [*noting, f"{receive} ctx.run(log, {memo})", *counted]
        case "sleep":
            return [f"await ctx.sleep({30 if part.anonymous else 'DELAYS[item]'})"]
        case "approval":
            name = '"approval"' if part.anonymous else 'f"approval {item}"'
            verdict = f'got[f"{label} approval"]'
            wait = [f"{verdict} = await ctx.wait_for_event({name})", f"last = {verdict}"]
            return [*wait, 'if last.startswith("yes"):', *_indent(step)]
        case "pair":
            twin = _formatted([*words, '"twin"'])
            both = f"ctx.run({part.function}, {arguments}), ctx.run({part.function}, {twin})"
            return [f'got[f"{label}"], got[f"{label}-twin"] = await asyncio.gather({both})']
        case "fallback":
            attempt = f"    await ctx.run(unreachable, {arguments})"
            return ["try:", attempt, "except LookupError:", *_indent(step)]
    return [*step, *counted]


def _arguments(part, label):
    """The lines that note a fresh value, and the expressions for the call's arguments."""
    noting, words = [], ["item", *['f"n{n}"'] * part.inner, *[repr(part.word)] * bool(part.word)]
    if part.memo in _NOTED_AS:
        noting = [f'memo = got[f"{label} {_NOTED_AS[part.memo]}"] = {MEMOS[part.memo]}']
        words.append("memo")
    elif part.memo:
        words.append(MEMOS[part.memo])
    return noting, words


def _formatted(words):
    return f'" ".join([{", ".join(words)}])' if len(words) > 1 else words[0]
