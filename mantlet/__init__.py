"""Run commands and file tools under allow/ask/deny rules, in a kernel sandbox."""

__version__ = "0.1.0"

# Names load on first use, so that a command pays only for the layers that it needs.
_HOMES = {
    "AsyncExecutor": "mantlet.sandbox.aio",
    "ConfigError": "mantlet.rules.errors",
    "Decision": "mantlet.policy.decision",
    "Denied": "mantlet.sandbox.errors",
    "Executor": "mantlet.sandbox.executor",
    "FileToolError": "mantlet.sandbox.errors",
    "MantletError": "mantlet.rules.errors",
    "Policy": "mantlet.policy.policy",
    "Result": "mantlet.sandbox.result",
    "SandboxError": "mantlet.sandbox.errors",
    "Verdict": "mantlet.rules.rule",
    "call_tool": "mantlet.agent.tools.toolkit",
    "tool_schemas": "mantlet.agent.tools.toolkit",
}

__all__ = [
    "AsyncExecutor",
    "ConfigError",
    "Decision",
    "Denied",
    "Executor",
    "FileToolError",
    "MantletError",
    "Policy",
    "Result",
    "SandboxError",
    "Verdict",
    "call_tool",
    "tool_schemas",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mantlet.agent.tools.toolkit import call_tool, tool_schemas
    from mantlet.policy.decision import Decision
    from mantlet.policy.policy import Policy
    from mantlet.rules.errors import ConfigError, MantletError
    from mantlet.rules.rule import Verdict
    from mantlet.sandbox.aio import AsyncExecutor
    from mantlet.sandbox.errors import Denied, FileToolError, SandboxError
    from mantlet.sandbox.executor import Executor
    from mantlet.sandbox.result import Result
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'mantlet' has no attribute {name!r}")
        return getattr(__import__(_HOMES[name], fromlist=[name]), name)

    def __dir__():
        return __all__
