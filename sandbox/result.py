"""What a command returns."""

from typing import NamedTuple

from mantlet.policy.decision import Decision

TIMED_OUT = 124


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
