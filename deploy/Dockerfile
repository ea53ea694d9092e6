# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.12-slim AS build
RUN python -m venv /opt/compile-cache
COPY pyproject.toml README.md /source/
COPY client /source/client
COPY service /source/service
RUN /opt/compile-cache/bin/pip install --no-cache-dir "/source[service]"

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group cache && install -d -o cache -g cache -m 700 /data
COPY --from=build /opt/compile-cache /opt/compile-cache
COPY deploy/check_health.py deploy/prepare_bucket.py /opt/compile-cache/
# The server still refuses this address until it is given an admin token.
ENV PATH=/opt/compile-cache/bin:$PATH \
    COMPILE_CACHE_HOST=0.0.0.0 \
    COMPILE_CACHE_PORT=8471 \
    COMPILE_CACHE_DATA_DIR=/data
USER 10001:10001
EXPOSE 8471
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "/opt/compile-cache/check_health.py"]
ENTRYPOINT ["cachectl"]
CMD ["serve"]
