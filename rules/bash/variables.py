"""Environment variables that change which code a command runs."""

# Their values are commands.
_COMMAND_ENDS = (
    "PAGER", "EDITOR", "VISUAL", "BROWSER", "ASKPASS", "_COMMAND", "_WRAPPER", "_RUNNER", "_RSH",
    "GIT_SSH", "EXTERNAL_DIFF", "LESSOPEN", "LESSCLOSE",
)  # fmt: skip
_IDLE_COMMANDS = ("", "cat", "true", "false", ":")
_NAMES = """
    PATH CDPATH FPATH CLASSPATH GOPATH AWKPATH AWKLIBPATH CPATH MANPATH HOME ENV SHELL SHELLOPTS
    ZDOTDIR PS0 PS1 PS2 PS4 PWD OLDPWD EXECIGNORE GLOBIGNORE POSIXLY_CORRECT TMPDIR RANDOM SRANDOM
    OPTIND HISTCMD SECONDS MAILCHECK HISTFILE CC CXX CPP LD AR AS MAKE MAKEFILES RUSTC RUSTDOC GOENV
    GOROOT GOTOOLCHAIN GOPROXY GOCACHEPROG NODE_PATH GEM_PATH GCONV_PATH LOCPATH LUA_PATH LUA_INIT
    PYTHONPATH PYTHONHOME PYTHONSTARTUP PYTHONUSERBASE PYTHONBREAKPOINT PYTHONWARNINGS PYTHONINSPECT
    PYTHONPLATLIBDIR PYTHONPYCACHEPREFIX PYTEST_PLUGINS PERL5LIB PERLLIB PERL5OPT PERL5DB RUBYLIB
    RUBYOPT VIRTUAL_ENV KUBECONFIG WGETRC LESS GZIP OPENSSL_CONF BUNDLE_GEMFILE DOCKER_HOST
    TAPE TEXTDOMAIN TEXTDOMAINDIR LINENO EPOCHSECONDS UNZIP UNZIPOPT BZIP BZIP2 XZ_OPT XZ_DEFAULTS
    BC_ENV_ARGS
"""
_STARTS = (
    "LD_", "DYLD_", "GIT_", "BASH", "XDG_", "NPM_CONFIG_", "YARN_", "PIP_", "UV_", "CARGO_BUILD_",
    "CARGO_TARGET_", "CARGO_ALIAS_", "RUSTUP_", "MANTLET_",
)  # fmt: skip
_ENDS = ("_OPTIONS", "OPTS", "FLAGS", "_HOME", "_PROXY", "_CONFIG_PATH", "_CONFIG_FILE", "_CONFIG")
_HARMLESS = (
    "GIT_AUTHOR_",
    "GIT_COMMITTER_",
    "GIT_TERMINAL_PROMPT",
    "GIT_OPTIONAL_LOCKS",
    "NO_PROXY",
)
_EXACT = frozenset(_NAMES.split())


def names_command(name: str) -> bool:
    return name.endswith(_COMMAND_ENDS)


def is_expanded(name: str, value: str | None) -> bool:
    """Whether bash will expand this value again, and so may run what it holds."""
    again = name in ("PS0", "PS1", "PS2", "PS4", "ENV", "BASH_ENV")
    return again and (value is None or any(char in value for char in "$`\\"))


def is_idle(command: str) -> bool:
    """Whether this is what people set a pager or an editor to, to be rid of it."""
    return command in _IDLE_COMMANDS


def steers(name: str, value: str | None) -> bool:
    """Whether setting this variable can make a later program run other code."""
    if name.lower().startswith("npm_config_") or name.endswith("_proxy"):
        name = name.upper()
    if names_command(name):
        return value is None or not is_idle(value)
    risky = name in _EXACT or name.startswith(_STARTS) or name.endswith(_ENDS)
    return risky and not name.startswith(_HARMLESS)
