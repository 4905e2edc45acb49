# docker compose up                                     the built-in demo model
# MODELS=./bundles docker compose up                    a bundle, or a folder of bundles
# docker compose --profile gpu up server-gpu prometheus
# docker compose --profile cases up server-cases prometheus   with a case store in PostgreSQL
name: conceptserve

x-server: &server
  # Its ports are published on loopback alone.
  command: ["serve", "/models", "--http-port", "8080", "--allow-unauthenticated"]
  volumes:
    - type: bind
      source: ${MODELS:-./cli/conceptserve_cli/_demo/digit_sum}
      target: /models
      read_only: true
  environment:
    # Passed through if it is set.
    CONCEPTSERVE_SERVE_STATE_KEY:
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Longer than the server's 20 seconds of draining.
  stop_grace_period: 30s

services:
  server:
    <<: *server
    build: {context: ., target: cpu}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]

  server-gpu:
    <<: *server
    profiles: [gpu]
    build: {context: ., target: cuda}
    ports: ["127.0.0.1:50052:50051", "127.0.0.1:8081:8080"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  server-cases:
    <<: *server
    profiles: [cases]
    build: {context: ., target: cpu}
    ports: ["127.0.0.1:50053:50051", "127.0.0.1:8082:8080"]
    environment:
      CONCEPTSERVE_SERVE_STATE_KEY:
      CONCEPTSERVE_SERVE_CASES: postgresql://conceptserve@postgres/cases
      PGPASSWORD: ${POSTGRES_PASSWORD:-conceptserve}
    depends_on:
      postgres: {condition: service_healthy}

  # It publishes no port, so only the other services reach it.
  postgres:
    image: postgres:18
    profiles: [cases]
    environment:
      POSTGRES_USER: conceptserve
      POSTGRES_DB: cases
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-conceptserve}
    volumes: ["cases:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=conceptserve, --dbname=cases]
      interval: 2s
      retries: 30
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

volumes:
  cases:
