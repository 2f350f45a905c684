"""Takes secret values out of text before it is stored."""

import os
import re
from collections.abc import Iterable

# A plain word, so that a redacted command still parses and `policy replay` can judge it.
MARK = "REDACTED"

_SECRET_VARIABLE = ("SECRET", "TOKEN", "PASS", "_PWD", "KEY", "CREDENTIAL", "AUTH", "COOKIE", "DSN")
_PUBLIC_VARIABLE = ("_FILE", "_PATH", "_DIR", "_SOCK", "_NAME", "_EMAIL", "_DATE", "ASKPASS")
_SHORTEST_SECRET = 6

_NAME_HINTS = ("secret", "token", "pass", "pwd", "key", "cred", "auth", "sig", "_pat")
_NAME = (
    r"(?:secret|token|pass(?:w(?:or)?d|phrase)|(?<![a-z])pass(?!:)|[_-]pwd|_pat|cred(?:s|entials?)|auth"
    r"|(?-i:\bKEY|\bPwd)|(?:api|access|secret|private|[a-z][_-]|[?&])key|signature|[?&]sig)"
    r"(?:[_-](?!file|path|dir|url|name|env|stdin|type)[a-z0-9_]{1,40}|\d{1,4})?"
)
# One shell word. A substitution is a command, which the log must show; and a quote that a blank
# or an operator follows closes a string instead of opening one.
_WORD = (
    r"""(?:[\\$]?'(?![\s;|&)])[^'\n]{1,4096}(?=')"""
    r"""|\\?"(?![\s;|&)]|\$[A-Z_{])(?:[^"\n`$\\]|\$(?!\()|\\(?!")){1,4096}(?=\\?")"""
    r"""|(?![$=:]|(?:true|false|none)\b)(?:[^\s'"`;|&<>()$\\]|\$(?![({])|\\[^"'\n])+)"""
)
_SAME_COMMAND = r"[^\n;|&]{0,200}?"

# (hints, what comes before the secret, the secret). A pattern is compiled and run only when the
# text holds one of its hints, so an ordinary command pays for none.
_PATTERNS = (
    (
        ("private key",),
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----\s?",
        r"(?:[\w+/=:,\s\\]|-(?!--))+(?<!\s)",
    ),
    (("://",), r"(?<!ssh)://", r"""[^/\s'"`;|<>()]{1,4096}(?=@)"""),
    (("://",), r"://[\w.-]{1,200}:(?!\d+/)", r"""[^@\s'"`;|<>()]{1,200}(?=@)"""),  # with a slash
    (
        ("authorization", "cookie"),
        r"""(?:authorization|cookie)\\?["']?[:=] *(?:\\?["'](?=\w))?"""
        r"""(?:(?:bearer|basic|token) +)?(?!(?:bearer|basic|token) )""",
        r"""(?:[^\s'"`$\\;|&]|;[ ]?(?=[\w.-]{1,80}=))+""",
    ),
    (("bearer ",), r"bearer +", r"[\w.~+/=-]{8,}"),
    (_NAME_HINTS, _NAME + r"""(?:\\?["']\]?)?(?:=|: ?| = )""", _WORD),
    (_NAME_HINTS, rf"(?:\s--?|\sset +)[\w./:-]{{0,80}}?{_NAME} +(?!-)", _WORD),
    (
        ("curl",),
        "curl" + _SAME_COMMAND + r"""\s(?:-u *|--(?:proxy-)?user[ =])["']?[\w.@+-]{0,200}:""",
        _WORD,
    ),
    (("mysql", "mariadb"), rf"(?:mysql|mariadb){_SAME_COMMAND} (?-i:-p)", _WORD),
    (("sshpass", "login", "mongo"), rf"(?:sshpass|login|mongo){_SAME_COMMAND} (?-i:-p) *", _WORD),
    (("secret set",), rf"secret set{_SAME_COMMAND} (?:-b|--body|--value)[ =]", _WORD),
    (("machine ",), r"machine +\S{1,200}\s+login +\S{1,200}\s+password +", _WORD),  # .netrc
    (("redis-cli",), rf"redis-cli{_SAME_COMMAND} -a +", _WORD),
    (("/services/", "/webhooks/"), r"(?:slack\.com/services|/api/webhooks)/", r"[\w/-]+"),
    (
        (
            "ghp_",
            "gho_",
            "ghu_",
            "ghs_",
            "ghr_",
            "github_pat_",
            "glpat-",
            "xox",
            "sk-",
            "sk_",
            "rk_",
        ),
        r"(?<![\w-])",
        r"(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|[sr]k_(?:live|test)_)[\w-]{12,}",
    ),
    (
        ("akia", "asia", "aiza", "ya29.", "npm_", "hf_", "pypi-", "eyj"),
        r"(?<![\w-])",
        r"(?-i:A[KS]IA[A-Z0-9]{16}|(?:AIza|ya29\.|pypi-Ag|eyJ)[\w.-]{20,}|(?:npm|hf)_[^\W_]{30,})",
    ),
)
_HINTS = {hint for hints, _, _ in _PATTERNS for hint in hints}


def host_secrets(named: Iterable[str] = ()) -> list[str]:
    """The values of this process's secret-looking and `named` variables, longest first."""
    values = {os.environ.get(name, "").strip() for name in named} | {
        value.strip()  # one read from a file often ends in a line break
        for name, value in os.environ.items()
        if (name.upper().endswith("_PAT") or any(map(name.upper().__contains__, _SECRET_VARIABLE)))
        and not name.upper().endswith(_PUBLIC_VARIABLE)
        and not (value.startswith("/") and os.path.exists(value))
    }
    # As a shell quotes it, and as it stands in a host's name.
    values |= {form for v in values for form in (v.replace("'", "'\"'\"'"), v.lower())}
    return sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len, reverse=True)


def redact(text: str, known: list[str]) -> str:
    """`text` without the `known` values and without what looks like a credential."""
    for value in known:
        text = text.replace(value, MARK)
    lower = text.lower()
    found = {hint for hint in _HINTS if hint in lower}
    for hints, before, secret in _PATTERNS if found else ():
        if not found.isdisjoint(hints):
            # The opening quote of a word stays, as its closing quote does.
            text = re.sub(rf"""(?i)({before})(?=(\\?["']|\$'|)){secret}""", rf"\1\2{MARK}", text)
    return text
