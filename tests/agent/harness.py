"""A real session in this process, with a scripted model and a frontend that records."""

import json
import ssl
import subprocess
from itertools import count

from mantlet.agent.events import Notice, Printed, ToolFinished
from mantlet.agent.loop.driver import Answer, Frontend
from mantlet.agent.models.types import Message, Reply, TextDelta, ToolCall, Usage
from mantlet.agent.session import Options, Session
from mantlet.policy.config import trust
from mantlet.policy.policy import Policy
from tests.helpers import write


def bash(command, **more):
    return "Bash", {"command": command, **more}


def put(path, content="x\n"):
    return "Write", {"file_path": str(path), "content": content}


def read(path, **more):
    return "Read", {"file_path": str(path), **more}


def task(agent, prompt="go"):
    return "Task", {"agent": agent, "prompt": prompt}


def configure(home, text):
    write(home, {".config/mantlet/config.toml": text})


def grant_trust(workspace):
    trust.grant(str(workspace), *trust.snapshot(str(workspace)))


def certificate(folder, name):
    """A self-signed one for `name`, such as IP:127.0.0.1: its file, and a server's context."""
    key, path = folder / "key", folder / "certificate"
    request = (
        f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName={name}"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", path], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key)
    return str(path), context


def assert_paired(messages):
    """Each call is followed by its result, in order, and there is no other result."""
    waiting = []
    for message in messages:
        if message.role == "tool":
            assert waiting.pop(0) == message.call_id
        else:
            assert not waiting
            waiting = [call.id for call in message.calls]
    assert not waiting


class Scripted:
    """A step is text, a call, a list of calls, an exception, or a function that returns a step."""

    target = "scripted@test"
    ids = count()

    def __init__(self, *steps):
        self.steps = list(steps)
        self.requests = []  # (system, messages, names of the tools)

    def stream(self, system, messages, tools=(), *, cancel=None):
        assert_paired(messages)
        self.requests.append((system, list(messages), [tool.name for tool in tools]))
        step = self.steps.pop(0) if self.steps else "done"
        step = step(messages) if callable(step) else step
        if isinstance(step, Exception):
            raise step
        if isinstance(step, str):
            yield TextDelta(step)
            yield Reply(Message("assistant", step), Usage(10, 2))
            return
        calls = tuple(
            ToolCall(f"call{next(self.ids)}", name, a if isinstance(a, str) else json.dumps(a))
            for name, a in (step if isinstance(step, list) else [step])
        )
        yield Reply(Message("assistant", calls=calls), Usage(10, 2), "tools")

    def seen(self):
        return repr(self.requests)


class Recorder(Frontend):
    def __init__(self, *answers):
        self.answers = list(answers)
        self.events = []
        self.asked = []

    def show(self, event, agent):
        self.events.append(event)

    def ask(self, decision, rules):
        self.asked.append((decision, rules))
        answer = self.answers.pop(0) if self.answers else Answer(False)
        return answer() if callable(answer) else answer

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def results(self):
        return self.of(ToolFinished)

    @property
    def errors(self):
        return [result.is_error for result in self.results]

    @property
    def said(self):
        return "\n".join(event.text for event in self.of(Notice | Printed))


def start(workspace, model, **given):
    """`given` holds options of the session and keywords of the policy."""
    options = Options(**{name: given.pop(name) for name in Options._fields if name in given})
    return Session(Policy.load(workspace, **given), options, model)


def run(workspace, *steps, lines=("go",), answers=(), **given):
    """Submit each of `lines`. The recorder also gets `.model`, `.session` and `.ended`."""
    seen = Recorder(*answers)
    seen.model = Scripted(*steps)
    with start(workspace, seen.model, **given) as seen.session:
        for line in lines:
            seen.ended = seen.session.submit(line, seen)
    return seen
