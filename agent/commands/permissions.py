"""Commands about modes, rules and planning."""

from mantlet.agent.commands.base import Usage, table
from mantlet.agent.events import Ended
from mantlet.agent.extensions import plan
from mantlet.agent.session import Session
from mantlet.policy.modes import Mode, parse_mode
from mantlet.rules.errors import ConfigError
from mantlet.rules.rule import Verdict


def mode(session: Session, text: str) -> str:
    if text:
        plan.set_mode(session, parse_mode(text))
    return f"The mode is {session.executor.policy.mode}."


def rules(session: Session, text: str) -> str:
    executor = session.executor
    match text.split(maxsplit=2):
        case []:
            own = [rule for rule in executor.policy.rules if not rule.shipped]
            shipped = len(executor.policy.rules) - len(own)
            rest = f"`mantlet policy show` lists the {shipped} shipped rules."
            lines = table((rule.verdict, rule.text, rule.source) for rule in own)
            return f"{lines}\n{mode(session, '')} {rest}".strip()
        case ["add", verdict, rule] if verdict in list(Verdict):
            if rule[0] == rule[-1] in "\"'":
                rule = rule[1:-1]
            executor.set_policy(executor.policy.saving(verdict, rule))
            return f"Saved for this workspace: {verdict} {rule}"
    raise Usage


def start_plan(session: Session, text: str) -> str | Ended:
    plan.set_mode(session, Mode.PLAN)
    if text:
        return session.prompt(text)
    return "Planning: the workspace is read-only. Describe the task; /implement or /done ends this."


def implement(session: Session, text: str) -> Ended:
    if not (steps := plan.load(session)):
        raise ConfigError("There is no plan yet. Make one with /plan TASK, or leave with /done.")
    done(session, "")
    return session.prompt(f"Carry out this plan. {text}\n\n{steps}")


def done(session: Session, text: str) -> str:
    if plan.is_on(session):
        plan.set_mode(session, session.mode_after_plan)
    return mode(session, "")
