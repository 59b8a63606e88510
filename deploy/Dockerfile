# From the root of a clone: docker build -f deploy/Dockerfile -t brood .
# Workers run in this container, so build on it, or on another BASE, to give them their tools.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml README.md deploy/constraints.txt ./
COPY protocol protocol
COPY common common
COPY engine engine
COPY clients clients
RUN python -m venv /opt/brood \
    && /opt/brood/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home brood \
    && install -d -o brood -g brood /var/lib/brood /workspace \
    && ln -s /opt/brood/bin/brood /usr/local/bin/brood
COPY --from=build /opt/brood /opt/brood
COPY deploy/keep-serving /usr/local/bin/keep-serving

# The engine must own its folder, and the root of a mounted volume is often root's.
ENV BROOD_HOME=/var/lib/brood/home BROOD_AUTOSTART=0
USER 10001:10001
WORKDIR /workspace
VOLUME /var/lib/brood
HEALTHCHECK --interval=30s --timeout=10s --start-period=15s CMD ["brood", "status"]
ENTRYPOINT ["tini", "--"]
CMD ["keep-serving"]
