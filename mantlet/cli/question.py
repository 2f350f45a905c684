"""Asks the user at the terminal, for `run` and `wrap`."""

import os
import re
import sys
import termios
import time

from mantlet import advice
from mantlet.policy.decision import Decision
from mantlet.policy.text import visible
from mantlet.sandbox.executor import Executor

_SETTLE_S = 0.1


def ask(decision: Decision, executor: Executor) -> bool:
    rules = advice.narrowest_rules(executor.policy, decision)
    always = f", [a]lways ({visible(', '.join(rules))})" if rules else ""
    # Keys typed ahead, and the terminal's replies to the command, are not an answer.
    time.sleep(_SETTLE_S)
    termios.tcflush(0, termios.TCIFLUSH)
    sys.stderr.write(
        f"\x1b[0m\nmantlet: {visible(decision.reason)}\n  {visible(decision.subject)}\n"
        f"Allow? [y]es{always}, [N]o: "
    )
    sys.stderr.flush()
    answer = re.sub(rb"\x1b\[[ -?]*[@-~]", b"", os.read(0, 1024)).strip().lower()
    if rules and answer in (b"a", b"always"):
        for rule in rules:
            executor.set_policy(executor.policy.saving("allow", rule))
        return True
    return answer in (b"y", b"yes")
