"""Answers the executor's questions, from --yes or from the user."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from mantlet.agent.events import Notice
from mantlet.agent.loop.driver import Frontend
from mantlet.agent.loop.history import History
from mantlet.policy.decision import Decision
from mantlet.rules.errors import MantletError
from mantlet.rules.rule import Verdict

if TYPE_CHECKING:
    from mantlet.agent.session import Session


class Approvals:
    def __init__(self, session: "Session", yes: bool) -> None:
        self.session, self.yes = session, yes
        self.remarks: list[str] = []  # what the user said while refusing, in this turn
        self._heard: WeakKeyDictionary[History, int] = WeakKeyDictionary()

    def approve(self, decision: Decision) -> bool:
        if self.yes and not self._reaches_new_host(decision):
            return True
        return self.session.driver.confirm(lambda frontend: self._ask(frontend, decision))

    def remarks_for(self, history: History) -> list[str]:
        """Those that this agent has not heard. A subagent hears them, and so does its caller."""
        heard, self._heard[history] = self._heard.get(history, 0), len(self.remarks)
        return self.remarks[heard : self._heard[history]]

    def forget_remarks(self) -> None:
        self.remarks.clear()
        self._heard.clear()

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
        rules = executor.policy.narrowest_rules(decision)
        answer = frontend.ask(decision, rules)
        if answer.remark:
            self.remarks.append(f"I refused that {decision.tool} call: {answer.remark}")
        try:
            for rule in rules if answer.always else ():
                executor.set_policy(executor.policy.saving(Verdict.ALLOW, rule))
        except MantletError as error:
            frontend.show(Notice(f"The rule was not saved. {error}"), "")
        return answer.permit
