# Any base with glibc, and with the Python of .python-version, venv and pip as `python`. Alpine is not supported:
# cel-expr-python has no wheel for musl.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build
# The locks name no index, so a mirror can be given here.
ARG PIP_INDEX_URL
ENV PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all:
WORKDIR /src
COPY deploy/build.lock deploy/runtime.lock ./
RUN python -m venv --without-pip /opt/build \
    && python -m pip --python /opt/build/bin/python install --require-hashes -r build.lock \
    && python -m venv --without-pip /opt/callgate \
    && python -m pip --python /opt/callgate/bin/python install --require-hashes -r runtime.lock
COPY pyproject.toml README.md LICENSE ./
# proxy/callgate/presets is a link to policies/.
COPY policies policies
COPY proxy proxy
# With no index, this fails if the lock lacks anything that Callgate needs.
RUN /opt/build/bin/python -m hatchling build --target wheel \
    && python -m pip --python /opt/callgate/bin/python install --no-index "$(echo dist/*.whl)[image]"

FROM ${BASE}
LABEL org.opencontainers.image.title="Callgate" \
      org.opencontainers.image.description="A reverse proxy that holds an LLM's tool calls until a policy allows them." \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/callgate /opt/callgate
COPY deploy/probe.py /opt/callgate/probe.py
# A volume that is mounted here takes this owner. XDG_STATE_HOME is left for whoever mounts one to set, because counts
# in the container's own layer would be lost with it, unnoticed.
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/callgate
# Unlike CALLGATE_LISTEN, this address gives way to the `listen` of a mounted config.
ENV CALLGATE_DEFAULT_LISTEN=0.0.0.0:8484 \
    PATH=/opt/callgate/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1
# Presets take the working directory for the project, so it must not be /.
WORKDIR /workspace
USER 10001:10001
EXPOSE 8484
HEALTHCHECK --interval=30s --timeout=10s --start-period=20s CMD ["python", "/opt/callgate/probe.py"]
ENTRYPOINT ["callgate"]
CMD ["serve"]
