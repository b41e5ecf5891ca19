# A cluster on one Docker host: see docs/scale.md. It has no default password, and listens on loopback only,
# unless CLUSTER_ADDRESS names a private address for the workers of other machines.
name: eval-pipeline

x-pipeline: &pipeline
  build: .
  init: true
  restart: unless-stopped
  user: ${PROJECT_OWNER:-1000:1000}
  volumes:
    - ${PROJECT:?Set PROJECT to the folder of evals.yaml}:/project
  env_file: .env  # also the keys of the lake, the sources and the judge
  environment:
    BROKER_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
    DATABASE_URL: postgresql://dagster:${POSTGRES_PASSWORD}@postgres:5432/dagster
  depends_on:
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}

services:
  worker:
    <<: *pipeline
    command: [worker]

  ui:
    <<: *pipeline
    command: [ui, --host, 0.0.0.0]
    ports: ["127.0.0.1:3000:3000"]  # it asks for no password

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports: ["${CLUSTER_ADDRESS:-127.0.0.1}:6379:6379"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 5s}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes: ["history:/var/lib/postgresql/data"]
    ports: ["${CLUSTER_ADDRESS:-127.0.0.1}:5432:5432"]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, dagster], interval: 5s}

volumes:
  history:
