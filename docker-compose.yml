# Put POSTGRES_PASSWORD in .env, then run `docker compose up`. See docs/operations.md.
name: zarrbase

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: zarrbase
      POSTGRES_INITDB_ARGS: --data-checksums
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put a password of your choice in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "zarrbase"]
      interval: 5s
      retries: 20

  server:
    build: .
    restart: unless-stopped
    stop_grace_period: 35s
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      ZARRBASE_DATABASE: postgresql://zarrbase@postgres/zarrbase
      # Apart from the URL, so that the password may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?put a password of your choice in .env}
      ZARRBASE_ADMIN_TOKEN: ${ZARRBASE_ADMIN_TOKEN:-}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - data:/data

  # Two servers on one database and one bucket, in place of `server`.
  replica:
    profiles: [s3]
    build: .
    restart: unless-stopped
    stop_grace_period: 35s
    deploy:
      replicas: 2
    depends_on:
      postgres:
        condition: service_healthy
      s3:
        condition: service_healthy
    environment:
      ZARRBASE_DATABASE: postgresql://zarrbase@postgres/zarrbase
      PGPASSWORD: ${POSTGRES_PASSWORD:?put a password of your choice in .env}
      ZARRBASE_ADMIN_TOKEN: ${ZARRBASE_ADMIN_TOKEN:-}
      ZARRBASE_CHUNKS: s3://chunks/zarrbase
      # Clients outside Compose's network cannot reach this bucket.
      ZARRBASE_DIRECT: "false"
      AWS_ENDPOINT: http://s3:9000
      AWS_ALLOW_HTTP: "true"
      AWS_ACCESS_KEY_ID: zarrbase
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:-}
    ports:
      - 127.0.0.1:8001-8002:8000

  s3:
    profiles: [s3]
    image: versity/versitygw:v1.10.0
    restart: unless-stopped
    environment:
      ROOT_ACCESS_KEY: zarrbase
      ROOT_SECRET_KEY: ${S3_PASSWORD:-}
    # Checked here, since Compose would demand it of those who do not use this profile too.
    entrypoint: [sh, -c]
    command:
      - >-
        : "$${ROOT_SECRET_KEY:?put an S3_PASSWORD in .env}" &&
        mkdir -p /data/chunks && exec versitygw --port :9000 posix /data
    volumes:
      - bucket:/data
    healthcheck:
      test: ["CMD", "nc", "-z", "127.0.0.1", "9000"]
      interval: 5s
      retries: 20

volumes:
  postgres:
  data:
  bucket:
