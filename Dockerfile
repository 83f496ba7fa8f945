FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY migrations migrations
RUN uv venv /opt/zarrbase && uv pip install --python /opt/zarrbase --compile-bytecode ".[oidc]"

FROM python:3.14-slim
RUN useradd --uid 10001 --home-dir /data --create-home zarrbase && chmod 700 /data
COPY --from=build /opt/zarrbase /opt/zarrbase
ENV PATH=/opt/zarrbase/bin:$PATH ZARRBASE_DATA=/data ZARRBASE_HOST=0.0.0.0 ZARRBASE_PORT=8000
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['ZARRBASE_PORT']), timeout=5); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["zarrbase"]
CMD ["serve"]
