import pytest

from mantlet.rules.errors import RuleError
from mantlet.rules.rule import Verdict
from mantlet.rules.syntax import parse_rule


@pytest.mark.parametrize(
    ("text", "tool", "spec"),
    [
        ("Bash", "Bash", None),
        ("Bash(*)", "Bash", None),
        (" bash( git diff:* ) ", "Bash", "git diff:*"),
        ("shell_exec(ls)", "Bash", "ls"),
        ("Write", "Edit", None),
        ("Write(docs/**)", "Edit", "docs/**"),
        ("read_files(a (1).txt)", "Read", "a (1).txt"),
        ("Grep", "Grep", None),
        ("grep(secrets/**)", "Read", "secrets/**"),
        ("list_files", "List", None),
        ("web_fetch(domain:example.com)", "WebFetch", "domain:example.com"),
        ("run_task(scout)", "Task", "scout"),
        ("load_skill", "ActivateSkill", None),
        ("mcp__tracker", "mcp", "tracker__*"),
        ("mcp.tracker", "mcp", "tracker__*"),
        ("mcp.tracker.get.issue", "mcp", "tracker__get.issue"),
        ("mcp__*", "mcp", "*__*"),
        ("*", "*", None),
    ],
)
def test_reads(text, tool, spec):
    rule = parse_rule(Verdict.DENY, text, "here")
    assert (rule.tool, rule.spec, rule.text) == (tool, spec, text.strip())


@pytest.mark.parametrize(
    ("verdict", "text", "message"),
    [
        ("deny", "", "no tool"),
        ("deny", "Bsah(rm:*)", "Did you mean Bash?"),
        ("deny", "rm -rf", "Tool(pattern)"),
        ("deny", "Bash(rm:*", "closing parenthesis"),
        ("deny", "Bash(rm\xa0-rf:*)", "no-break space"),
        ("ask", "Read(secrets\u200b/**)", "zero width space"),
        ("deny", "Bash()", "empty"),
        ("deny", "Bash(a && b)", "bad rule"),
        ("deny", "Read(!public)", "except"),
        ("deny", "Read(a/../b)", "only at the start"),
        ("deny", "Read($HOME/.ssh)", "~/"),
        ("deny", "Read(a\\)", "backslash"),
        ("deny", "Read($PWD/a)", "./ for the workspace"),
        ("deny", "Read(*.{pem,key})", "one rule for each"),
        ("deny", "Read(secrets\\key)", "separate folders"),
        ("deny", "Read(key[[:digit:]])", "[0-9]"),
        ("ask", "Edit(src:*)", "folder/**"),
        ("deny", "Bash(rm:*), Bash(git push:*)", "several rules"),
        ("allow", "Read(a) Edit(b)", "several rules"),
        ("deny", f"Read({'a/' * 65}b)", "deep"),
        ("deny", f"Read({'a' * 5000})", "longer"),
        ("deny", "WebFetch(example.com)", "domain:"),
        ("deny", "WebFetch(domain:https://example.com/)", "no scheme"),
        ("deny", "WebFetch(domain:exa*.com)", "only at the start"),
        ("deny", "Network(example.com:99999)", "not a port"),
        ("deny", "Task(model:large)", "other arguments"),
        ("deny", "TodoWrite(x)", "no parentheses"),
        ("deny", "mcp__", "mcp__server"),
        ("deny", "mcp__a__b(id:1)", "no parentheses"),
        ("allow", "*", "must name"),
        ("allow", "mcp__*", "must name"),
    ],
)
def test_refuses(verdict, text, message):
    with pytest.raises(RuleError) as error:
        parse_rule(Verdict(verdict), text, "here")
    assert message in str(error.value)
