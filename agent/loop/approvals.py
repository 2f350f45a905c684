"""Answers the executor's questions, from --yes or from the user."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from mantlet import advice
from mantlet.agent.events import Notice
from mantlet.agent.loop.driver import Frontend
from mantlet.policy.decision import Decision
from mantlet.rules.errors import MantletError
from mantlet.rules.rule import Verdict

if TYPE_CHECKING:
    from mantlet.agent.session import Session


class Approvals:
    def __init__(self, session: "Session", yes: bool) -> None:
        self.session, self.yes = session, yes
        self._remarks: list[str] = []  # what the user said while refusing

    def approve(self, decision: Decision) -> bool:
        if self.yes and not self._reaches_new_host(decision):
            return True
        return self.session.driver.confirm(lambda frontend: self._ask(frontend, decision))

    def listener(self) -> Callable[[], list[str]]:
        """Gives each later remark once. A subagent has one listener, and its caller another."""
        heard = len(self._remarks)

        def news() -> list[str]:
            nonlocal heard
            first, heard = heard, len(self._remarks)
            return self._remarks[first:heard]

        return news

    def _reaches_new_host(self, decision: Decision) -> bool:
        """That is where code could leave the machine, so a person decides."""
        if decision.tool != "WebFetch":
            return decision.tool == "Network"
        from mantlet.rules.hosts import Endpoint
        from mantlet.sandbox.network.addresses import authority, is_local

        host, port = Endpoint.of_url(decision.subject)
        assert port is not None
        listed = self.session.executor.policy.decide("Network", authority(host, port))
        # No approval opens a local address.
        return listed.verdict != Verdict.ALLOW and not is_local(host)

    def _ask(self, frontend: Frontend, decision: Decision) -> bool:
        executor = self.session.executor
        rules = advice.narrowest_rules(executor.policy, decision)
        answer = frontend.ask(decision, rules)
        if answer.remark:
            self._remarks.append(f"I refused that {decision.tool} call: {answer.remark}")
        try:
            for rule in rules if answer.always else ():
                executor.set_policy(executor.policy.saving(Verdict.ALLOW, rule))
        except MantletError as error:
            frontend.show(Notice(f"The rule was not saved. {error}"), "")
        return answer.permit
