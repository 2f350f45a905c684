"""Shipped data: what every sandbox shows, passes and keeps."""

# fmt: off
STORES = ("/nix/store", "/gnu/store")
# Read-only in every sandbox, where they exist.
SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt",
    *STORES, "/snap", "/var/lib/dpkg", "/var/lib/rpm", "/var/cache/fontconfig",
    "/var/lib/texmf", "/var/lib/ghc", "/var/lib/gems", "/var/lib/ca-certificates",
)
# For root, whatever here an ordinary user could not read is hidden: folder, and depth searched.
ROOT_ONLY_SEARCH = (("/etc", 8), ("/usr/local/etc", 8), ("/opt", 2))
# Private in every sandbox that has namespaces.
TEMP_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")

VARIABLES = frozenset((
    "PATH", "LANG", "LANGUAGE", "TZ", "USER", "LOGNAME", "SHELL", "EDITOR", "VISUAL", "PAGER",
    "TERM", "COLORTERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CI",
    "SOURCE_DATE_EPOCH", "CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH",
    "LIBRARY_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CUDA_HOME",
    "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYENV_ROOT", "PYENV_VERSION",
    "PYTHONPATH", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "PYTHONUTF8",
    "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_DISABLE_PIP_VERSION_CHECK",
    "UV_INDEX_URL", "UV_DEFAULT_INDEX", "NODE_ENV", "NVM_DIR", "VOLTA_HOME", "NPM_CONFIG_REGISTRY",
    "npm_config_registry", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "RUSTFLAGS", "RUST_BACKTRACE",
    "GOROOT", "GOFLAGS", "GOPROXY", "CGO_ENABLED", "JAVA_HOME", "RBENV_ROOT", "ASDF_DIR",
    "ASDF_DATA_DIR", "DOTNET_ROOT", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL", "LOCALE_ARCHIVE", "TZDIR", "NIX_LD", "NIX_LD_LIBRARY_PATH",
    # By name: since ssh passes all of LC_*, people carry tokens in others.
    "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT",
    "LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME",
))
SET_VARIABLES = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "MANTLET_SANDBOX": "1",
    # These would ask for a host that the work does not need, or fail to install git hooks.
    "NPM_CONFIG_UPDATE_NOTIFIER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "HUSKY": "0",
}
# These name a toolchain that PATH need not, so their folders are shown.
ROOT_VARIABLES = ("RUSTUP_HOME", "JAVA_HOME", "GOROOT", "CUDA_HOME")

# The builtins and keywords of bash that could be taken for a program's name.
SHELL_WORDS = frozenset((
    "alias", "bg", "bind", "break", "builtin", "caller", "case", "cd", "command", "compgen",
    "complete", "compopt", "continue", "coproc", "declare", "dirs", "disown", "do", "done", "echo",
    "elif", "else", "enable", "esac", "eval", "exec", "exit", "export", "false", "fc", "fg", "fi",
    "for", "function", "getopts", "hash", "help", "history", "if", "in", "jobs", "kill", "let",
    "local", "logout", "mapfile", "popd", "printf", "pushd", "pwd", "read", "readarray", "readonly",
    "return", "select", "set", "shift", "shopt", "source", "suspend", "test", "then", "time",
    "times", "trap", "true", "type", "typeset", "ulimit", "umask", "unalias", "unset", "until",
    "wait", "while",
))

# A PATH entry below one of these folder names needs that whole folder.
VERSION_MANAGERS = frozenset((
    ".pyenv", ".nvm", "nvm", ".rbenv", ".rvm", ".asdf", "mise", "fnm", ".fnm", ".volta", ".nodenv",
    ".goenv", ".jenv", ".ghcup", ".opam", ".linuxbrew", ".juliaup",
))
# So does an entry whose parent holds one of these.
PREFIX_MARKS = ("pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules")
# Beside any other `bin` folder, only these are shown.
PREFIX_PARTS = ("lib", "lib64", "libexec", "include")
# In home: shown when the first is on PATH.
COMPANIONS = {
    ".cargo/bin": (".rustup",),
    ".asdf/shims": (".tool-versions",),
}
# In home, and always shown: a workspace's virtual environment runs these without PATH naming them.
INTERPRETER_STORES = (".local/share/uv/python",)
# Hidden in each toolchain folder.
TOKEN_FILES = (
    "credentials", "credentials.toml", ".npmrc", "etc/npmrc", ".condarc", "pip.conf", ".netrc",
    ".env", ".git/config", "conf/settings.xml", "bin/postactivate", "condarc", "conda-meta/state",
    "etc/conda/activate.d/env_vars.sh", "pkgs/urls", "pkgs/urls.txt",
)
# In a version manager's or conda's folder, each entry of these is a toolchain folder too.
INSTALLATIONS = ("envs", "versions", "versions/node")
# In home: package managers' settings. Only the lines that name an index are shown, without logins.
INDEX_SETTINGS = (".npmrc", ".config/pip/pip.conf", ".pip/pip.conf")
INDEX_KEYS = ("registry", "index-url", "extra-index-url", "trusted-host")

# In the private home: these last from one executor to the next, for one workspace.
CACHES = (
    ".cache", ".npm", ".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".gradle",
    ".local/share/pnpm/store", ".yarn/berry",
)
# Not searched for secret or protected names, so that start-up does not grow with them.
DEPENDENCY_FOLDERS = frozenset(("node_modules", "site-packages", "__pycache__"))

# The git settings that commands see. Other sections can hold tokens, or name hidden files.
GIT_SECTIONS = frozenset((
    "add", "advice", "alias", "am", "apply", "author", "blame", "branch", "checkout", "clean",
    "color", "column", "commit", "committer", "core", "diff", "extensions", "feature", "fetch",
    "filter", "format", "gc", "grep", "i18n", "index", "init", "lfs", "log", "merge", "notes",
    "pack", "pretty", "pull", "push", "rebase", "remote", "rerere", "safe", "stash", "status",
    "submodule", "tag", "url", "user", "worktree",
))
# These need a key, a daemon or a file that stays on the host.
GIT_HOST_KEYS = frozenset((
    "commit.gpgsign", "commit.template", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign",
    "user.signingkey", "user.password", "user.token", "core.fsmonitor", "core.sshcommand",
    "core.askpass", "core.gitproxy", "core.excludesfile", "init.templatedir", "remote.proxy",
))
# fmt: on
