"""Rules that the user saved for one workspace, by answering "always" or with /permissions."""

from mantlet.policy import stored
from mantlet.policy.layer import checked_rule
from mantlet.rules.rule import Rule, Verdict

SOURCE = "saved approvals"


def load(workspace: str) -> list[Rule]:
    record = stored.load("approvals", workspace)
    return [checked_rule(v, text, SOURCE) for v in Verdict for text in record.get(v, ())]


def save(workspace: str, rule: Rule) -> None:
    def add(record: dict[str, list[str]]) -> dict[str, list[str]]:
        texts = dict.fromkeys([*record.get(rule.verdict, ()), rule.text])
        return {**record, rule.verdict: list(texts)}

    stored.update("approvals", workspace, add)


def forget(workspace: str, texts: list[str]) -> None:
    def remove(record: dict[str, list[str]]) -> dict[str, list[str]]:
        return {verdict: [t for t in saved if t not in texts] for verdict, saved in record.items()}

    stored.update("approvals", workspace, remove)
