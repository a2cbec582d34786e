"""Runs one workflow's code: outcomes in, commands out. No I/O, and nothing of AWS.

A workflow's state is never stored. It is rebuilt by running the code from its start, and giving
it the recorded outcomes in the recorded order. Read these first:

- `execution` runs the workflow's function and delivers outcomes. The engine talks to it.
- `issuer` turns the code's calls into `commands`, and matches them against the `journal`.
- `runner` is the only way into the code, and decides which of the `endings` it has.
- `context` is what the code sees, and `loop` makes its asyncio deterministic.
"""
