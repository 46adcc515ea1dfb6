# Two images: `gateway`, the default, on the slim install; and `pilot`, on the full one.
# docs/guides/operate.md says how to run them.
FROM python:3.11-slim AS source
COPY . /source
RUN python -m venv /opt/regime

FROM source AS slim-install
RUN /opt/regime/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source/slim

FROM source AS full-install
RUN /opt/regime/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

# Both run as one user, since a log that keeps prompts is readable by its owner alone.
FROM python:3.11-slim AS base
ENV PATH=/opt/regime/bin:$PATH
USER 1000:1000
WORKDIR /gateway

FROM base AS pilot
COPY --from=full-install /opt/regime /opt/regime
# That user has no home for the libraries' caches.
ENV HOME=/tmp
ENTRYPOINT ["regime", "pilot"]
CMD ["gateway.yaml"]

FROM base AS gateway
COPY --from=slim-install /opt/regime /opt/regime
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/health', timeout=5)"]
ENTRYPOINT ["regime", "serve", "--host", "0.0.0.0"]
CMD ["gateway.yaml"]
