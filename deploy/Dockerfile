# From the repository's root: docker build --file deploy/Dockerfile --tag thinkmeter .
# It listens on every address, so it needs a config with a token at /etc/thinkmeter/thinkmeter.toml.
FROM python:3.11-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[server]" \
    && useradd --uid 10001 --create-home thinkmeter \
    && install --directory --owner thinkmeter /data

USER 10001
ENV THINKMETER_DATA=/data THINKMETER_HOST=0.0.0.0 THINKMETER_CONFIG=/etc/thinkmeter/thinkmeter.toml
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]
ENTRYPOINT ["thinkmeter"]
CMD ["serve"]
