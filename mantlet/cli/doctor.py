"""`mantlet doctor`: start a real sandbox, and report what it gives."""

import json
import os
import sys
import tempfile
from typing import TYPE_CHECKING, Any

import click

from mantlet.cli.options import Failure, load_policy, policy_options

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy
    from mantlet.sandbox.start.machine import Machine

_WITH_NAMESPACES = {
    "files": "writes reach only the workspace; the rest of home is hidden",
    "secrets": "only listed variables pass; what Read rules deny is hidden",
    "protected": "read-only in the kernel; anything new goes to quarantine",
    "network": "no route out but the proxy; no socket of the host",
    "processes": "host processes are out of reach; nothing outlives the executor",
    "exec-rules": "deny and ask rules also meet the programs that scripts start",
}
_WITHOUT_NAMESPACES = {
    "files": "by Landlock; /tmp and /dev/shm are closed (use $TMPDIR); file names can be probed",
    "secrets": "only listed variables pass; a workspace that holds a secret is refused",
    "protected": "restored after each command, so changed while one runs",
    "network": "by seccomp; no UDP, and own servers share the host's loopback",
}
_WITHOUT_PIDS = {"processes": "host processes are out of reach, but their command lines show"}
_BEFORE_LANDLOCK_9 = {
    "network": "no route out but the proxy; host sockets are hidden as they appear"
}

_APPARMOR = """\
AppArmor forbids user namespaces to programs without a profile. Give mantlet's interpreter one:

  sudo tee /etc/apparmor.d/mantlet <<'EOF'
abi <abi/4.0>,
include <tunables/global>
profile mantlet "{python}" flags=(unconfined) {{
  userns,
}}
EOF
  sudo apparmor_parser -r /etc/apparmor.d/mantlet

That opens them to every program of this interpreter. On a throw-away machine, such as a CI runner:
  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"""


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with the plan.")
@policy_options
def command(as_json: bool, **options: Any) -> None:
    """Report the guarantees that this machine gives. Exits with 1 if one is missing."""
    from mantlet.policy.places import find_workspace
    from mantlet.policy.text import visible
    from mantlet.rules.errors import ConfigError
    from mantlet.sandbox.errors import SandboxError

    with tempfile.TemporaryDirectory(prefix="mantlet-doctor-") as scratch:
        try:
            options["workspace"] = options["workspace"] or find_workspace(".")
        except ConfigError:  # Home, say. The machine can be examined all the same.
            options["workspace"] = scratch
            click.echo("This folder cannot be a workspace, so an empty one stands in.", err=True)
        try:
            found = _examine(load_policy(**options))
        except SandboxError as error:
            Failure(error).show()
            sys.exit(1)
        except ConfigError as error:
            raise Failure(error) from error
    click.echo(json.dumps(found) if as_json else visible(_table(found)))
    sys.exit(not found["ready"])


def _examine(policy: "Policy") -> dict[str, Any]:
    from mantlet.sandbox.audit import AuditLog
    from mantlet.sandbox.gate import Gate
    from mantlet.sandbox.session import Session
    from mantlet.sandbox.shared import unaccepted
    from mantlet.sandbox.start.machine import GUARANTEES, in_container, require_linux
    from mantlet.sandbox.supervise import limits

    require_linux()
    session = Session(Gate(policy, AuditLog(policy), None, None), None, [], set())
    try:
        gaps, machine = session.gaps(), session.machine
    finally:
        session.close()
    refused = unaccepted(gaps, policy)
    how = _WITH_NAMESPACES | (_BEFORE_LANDLOCK_9 if machine.landlock < 9 else {})
    how |= {} if machine.namespaces else _WITHOUT_NAMESPACES
    how |= {} if machine.own_pids else _WITHOUT_PIDS
    return {
        "ready": not refused,
        "workspace": policy.workspace,
        "guarantees": {
            name: {
                "status": "missing" if name in refused else "accepted" if name in gaps else "ok",
                "detail": gaps.get(name) or how[name],
            }
            for name in GUARANTEES
        },
        "machine": {"kernel": os.uname().release, **machine._asdict(), "container": in_container()},
        "limits": limits.describe(),
        "fixes": _fixes(machine, gaps, in_container()),
        # Values of variables may be secrets that the user chose to pass.
        "plan": {**session.plan, "environment": sorted(session.plan["environment"])},
    }


def _fixes(machine: "Machine", gaps: dict[str, str], container: bool) -> list[str]:
    fixes = []
    if os.environ.get("MANTLET_SANDBOX"):
        fixes.append(
            "This runs inside another mantlet, whose guarantees still hold. Run it outside."
        )
    elif not machine.namespaces:
        fixes.append(_namespace_fix(container))
    elif not machine.own_pids:
        fixes.append(
            "The container masks parts of /proc. For a PID namespace, start it with "
            "`--security-opt unmask=ALL` (Podman) or `systempaths=unconfined` (Docker)."
        )
    if not machine.own_pids and machine.landlock < 2:
        fixes.append("Use Linux 5.19 or later, with `landlock` in the kernel's `lsm=` boot option.")
    if not machine.supervised and _setting("kernel/yama/ptrace_scope") in ("2", "3"):
        fixes.append("Let mantlet inspect its own children: sudo sysctl kernel.yama.ptrace_scope=1")
    if "protected" in gaps and machine.landlock > 1:
        fixes.append(
            "Or keep mantlet out of the writable folders: install it with pipx or `uv tool`, and "
            "list none that holds its config, state or cache in `write` under [sandbox]."
        )
    if "secrets" in gaps:
        fixes.append("Or move the secret out of the workspace, or work in a fresh clone.")
    return fixes


def _namespace_fix(container: bool) -> str:
    if container:
        return (
            "The container forbids user namespaces. To permit them, start it with `--security-opt "
            "seccomp=unconfined --security-opt apparmor=unconfined`, or use Podman."
        )
    if _setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR.format(python=os.path.realpath(sys.executable))
    if _setting("kernel/unprivileged_userns_clone") == "0":
        return "Enable user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1"
    return (
        "Enable user namespaces: sudo sysctl user.max_user_namespaces=15000. If another sandbox "
        "has switched them off, run mantlet outside it."
    )


def _setting(name: str) -> str:
    try:
        with open(f"/proc/sys/{name}") as file:
            return file.read().strip()
    except OSError:
        return ""


def _table(found: dict[str, Any]) -> str:
    machine = found["machine"]
    namespaces = "yes" if machine["namespaces"] else f"no ({machine['refusal']})"
    lines = [
        f"{name:<12}{row['status']:<10}{row['detail']}" for name, row in found["guarantees"].items()
    ]
    lines += [
        "",
        f"kernel      Linux {machine['kernel']}, Landlock {machine['landlock'] or 'absent'}",
        f"namespaces  {namespaces}",
        f"container   {'yes' if machine['container'] else 'no, so bypassPermissions is refused'}",
        f"limits      {found['limits']}",
        f"workspace   {found['workspace']}",
    ]
    lines += [f"\n{fix}" for fix in found["fixes"]]
    if not found["ready"]:
        lines.append("\nmantlet refuses to run until that is fixed, or listed in [sandbox] accept.")
    return "\n".join(lines)
