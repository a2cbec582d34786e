"""An operator who answers a resume's questions with a seeded mix of `keep` and `rerun`."""

import pytest

from perdure import ResumeUnsafe

PAID = ("pay", "write")  # the steps whose result is a receipt, which starts with its item


def resume_to_the_end(runtime, handle, rng, rerun):
    """Returns the items that the operator said to pay again."""
    client, again, kept = runtime.client, set(), set()
    keep, share = [], rng.choice([0, 0.4])
    for _ in range(40):
        status = handle.status()
        if status.state == "completed":
            return again
        steps = {step.number: step for step in client.list_steps(handle.id).items}
        again |= {
            steps[n].result.split()[0] for n in rerun if steps[n].name in PAID and steps[n].result
        }
        if status.error.type == "JournalMismatch" and status.error.step not in keep + rerun:
            keep.append(status.error.step)
        try:
            client.resume(handle.id, keep=keep, rerun=rerun)
        except ResumeUnsafe as doubt:
            for question in (each for each in doubt.questions if each.step not in keep + rerun):
                asked = steps[question.step].name, str(steps[question.step].args), question.why
                # A question that stays after `keep` has only the other answer.
                (rerun if asked in kept or rng.random() < share else keep).append(question.step)
                kept.add(asked)
        else:
            keep, rerun = [], []
            runtime.run_until_idle()
    pytest.fail(f"It never ends: {handle.status().error}")
