"""The host's certificate settings, which programs in the sandbox need too."""

import os

CA_VARIABLES = (
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "npm_config_cafile",
)


def ca_paths() -> list[str]:
    """The files and folders that those variables name."""
    named = (path for name in CA_VARIABLES for path in os.environ.get(name, "").split(":"))
    return sorted({path for path in named if os.path.isabs(path) and os.path.exists(path)})
