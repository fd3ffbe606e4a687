# From the checkout: docker build -f docker/Dockerfile -t sluicegate .

# The full image has a compiler, for a platform on which a dependency has no wheel.
FROM python:3.11-bookworm AS build
WORKDIR /opt/source
COPY LICENSE README.md pyproject.toml requirements.txt ./
COPY app app
COPY docker/alerts.yml docker/grafana-dashboard.json docker/
COPY docs/openapi.yaml docs/
COPY schemas schemas
COPY workers workers
# As constraints, requirements.txt gives the tested versions but not its test tools.
RUN python3 -m venv /opt/sluicegate \
    && /opt/sluicegate/bin/pip install --no-cache-dir --constraint requirements.txt '.[otel]' \
    && /opt/sluicegate/bin/pip uninstall --yes pip setuptools
COPY docker/radar-gateway /opt/sluicegate/bin/
RUN chmod -R a+rX /opt/sluicegate && chmod 755 /opt/sluicegate/bin/radar-gateway

FROM python:3.11-slim-bookworm
# The probes of RADAR's Helm chart call curl. tini reaps orphans and passes signals on.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/sluicegate /opt/sluicegate
# Any temporary file goes in TMPDIR, and gunicorn's heartbeats beside it. Every container has a
# writable /dev/shm, even with a read-only root and no volume, which the chart cannot add.
ENV PATH=/opt/sluicegate/bin:$PATH TMPDIR=/dev/shm
# By number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8090
ENTRYPOINT ["tini", "--"]
CMD ["radar-gateway"]
