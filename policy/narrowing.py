"""The list of tools to which a subagent, skill or command keeps itself."""

from collections.abc import Iterable

from mantlet.policy.calls import judge_call, judge_path, refused
from mantlet.policy.decision import Part
from mantlet.policy.modes import UNMATCHED, Mode
from mantlet.policy.rulebook import Rulebook, Terms
from mantlet.rules.errors import RuleError
from mantlet.rules.rule import Verdict
from mantlet.rules.syntax import parse_rule
from mantlet.rules.tools import ACCESS, canonical_tool


class ToolList:
    """Entries are tool names, or rules such as `Bash(git diff:*)`. It only ever refuses."""

    def __init__(self, entries: Iterable[str], workspace: str) -> None:
        self._entries = [entry.strip() for entry in entries]
        self._whole: set[str | None] = set()  # tools with no pattern
        rules = []
        for entry in self._entries:
            try:
                rule = parse_rule(Verdict.ALLOW, entry, "allowed tools")
            except RuleError:
                # Either `mcp__*`, or a tool of another agent, which grants nothing.
                self._whole.add(canonical_tool(entry))
                continue
            if rule.spec is None:  # Grep, or Grep(*)
                self._whole.add(canonical_tool(entry.partition("(")[0]))
            else:
                rules.append(rule)
        self._book = Rulebook(rules, workspace, allowlist=True)
        unmatched = dict(UNMATCHED[Mode.BYPASS])
        if not self._covers("Write"):
            # A listed command with a redirect is no way round a list that has no tool to write.
            unmatched["edit"] = Verdict.ASK
        self._terms = Terms(self._book, unmatched)

    def offers(self, tool: str) -> bool:
        """Whether any call of `tool` could pass."""
        if tool.startswith("mcp__") and self._book.for_name("mcp", tool.removeprefix("mcp__")):
            return True
        return self._covers(tool) or bool(self._book.of(ACCESS.get(tool, tool)))

    def refusal(self, tool: str, subject: str, cwd: str) -> Part | None:
        if self._covers(tool):
            return None
        if tool != "Bash":
            return self._unless_listed(tool, judge_call(self._terms, tool, subject, cwd))
        part = self._book.scripts.judge(subject, self._terms, cwd, exec_rules=False).deciding
        if self.offers(tool) and part.verdict == Verdict.ALLOW:
            return None
        return self._refuse(tool, part)

    def path_refusal(self, tool: str, link: str, target: str, is_dir: bool) -> Part | None:
        if self._covers(tool):
            return None
        return self._unless_listed(tool, judge_path(self._terms, tool, link, target, is_dir))

    def _covers(self, tool: str) -> bool:
        # The hosts that a command reaches are not a tool.
        if tool in self._whole or tool == "Network" or "*" in self._entries:
            return True
        return tool.startswith("mcp__") and "mcp__*" in self._whole

    def _unless_listed(self, tool: str, part: Part) -> Part | None:
        return None if part.rule else self._refuse(tool, part)

    def _refuse(self, tool: str, part: Part) -> Part:
        listed = ", ".join(self._entries) or "none"
        note = f"is outside the tools allowed to this agent, skill or command ({listed})"
        return refused(part.text if self.offers(tool) else tool, "narrowed", note)
