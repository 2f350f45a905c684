"""What a command returns."""

from mantlet.policy.decision import Decision
from mantlet.rules.lite import NamedTuple

# The exit codes that mantlet gives. The first three are those of timeout(1).
TIMED_OUT, FAILED, REFUSED, INTERRUPTED, KILLED = 124, 125, 126, 130, 137


class Result(NamedTuple):
    exit_code: int  # as in a shell: 128 + N after signal N, and 124 after a time-out
    stdout: str
    stderr: str  # ends with the notes, each on a line that starts with "mantlet: "
    timed_out: bool
    truncated: bool
    decision: Decision
    notes: list[str]  # what the sandbox refused or undid, and the setting that would permit it

    def as_json(self) -> dict[str, object]:
        return {**self._asdict(), "decision": self.decision.as_json()}
