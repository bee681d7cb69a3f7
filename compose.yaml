# Two gateways behind nginx, on one PostgreSQL. Untested: this file has not run under Docker.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)    # keep it: the database remembers the first
#   docker compose run --rm gateway-1 key create admin --scope admin
#   docker compose up

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_DB: postern
      POSTGRES_USER: postern
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postern]
      interval: 1s
      retries: 60

  gateway-1: &gateway
    build: .
    restart: unless-stopped
    environment:
      POSTERN_DATABASE_URL: postgres://postern:${POSTGRES_PASSWORD}@postgres/postern
    depends_on:
      postgres: { condition: service_healthy }

  gateway-2: *gateway

  nginx:
    image: nginx:stable
    restart: unless-stopped
    ports:
      - 127.0.0.1:7470:7470
    # A gateway's container can come back at another address, so nginx must keep resolving the names.
    command:
      - sh
      - -c
      - sed 's/max_fails=0;/max_fails=0 resolve;/' /postern.conf >/etc/nginx/conf.d/default.conf && exec nginx -g 'daemon off;'
    ulimits:
      nofile: 65536
    volumes:
      - ./deploy/nginx-main.conf:/etc/nginx/nginx.conf:ro
      - ./deploy/nginx.conf:/postern.conf:ro
    depends_on: [gateway-1, gateway-2]

volumes:
  postgres:
