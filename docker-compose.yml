# Put POSTGRES_PASSWORD in .env, then run `docker compose up`. See docs/operations.md.
name: zarrbase

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: zarrbase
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

volumes:
  postgres:
  data:
