# An image that runs mantlet as an ordinary user. Build on it to add your project's toolchain.
ARG BASE=debian:stable-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/mantlet
RUN python3 -m venv /opt/mantlet \
    && /opt/mantlet/bin/pip install --no-cache-dir /tmp/mantlet \
    && ln -s /opt/mantlet/bin/mantlet /usr/local/bin/mantlet \
    && install /tmp/mantlet/recipes/mantlet-ci /usr/local/bin/mantlet-ci \
    && rm -rf /tmp/mantlet \
    && useradd --create-home --uid 10001 mantlet \
    && install --directory --owner mantlet /out

# A number, so that Kubernetes can check runAsNonRoot.
USER 10001
WORKDIR /home/mantlet
CMD ["mantlet", "--help"]
