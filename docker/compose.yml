# One machine: nginx, the gateway, its console, Kafka, a schema registry and Prometheus.
# Name a source of token keys in gateway.yml, then: docker compose -f docker/compose.yml up --build
name: sluicegate

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-kafka-image: &kafka-image apache/kafka:4.1.2

services:
  nginx:
    <<: *locked-down
    image: nginx:1.28-alpine
    user: nginx
    # nginx looks up the gateway's address only when it starts.
    depends_on:
      gateway: {condition: service_healthy, restart: true}
    # Plain HTTP carries tokens in the clear, so only this machine's TLS proxy may reach it.
    ports: ["127.0.0.1:${SLUICEGATE_PORT:-8080}:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    tmpfs: ["/tmp:mode=1777"]
    restart: unless-stopped

  gateway:
    <<: *locked-down
    build: *build
    depends_on:
      topics: {condition: service_completed_successfully}
      schemas: {condition: service_completed_successfully}
    volumes: ["./gateway.yml:/etc/radar-gateway/gateway.yml:ro"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8090/kafka/health/ready"]
      interval: 10s
      timeout: 5s
      start_period: 30s
    # A stopping gateway waits at most 75 s for the requests in progress.
    stop_grace_period: 80s
    restart: unless-stopped

  # `docker compose logs console` shows its link.
  console:
    <<: *locked-down
    build: *build
    command: [sluicegate, console]
    depends_on:
      gateway: {condition: service_healthy}
    ports: ["127.0.0.1:8091:8091"]
    # The copy of a large study's activity does not fit in /dev/shm.
    environment: {TMPDIR: /var/tmp}
    volumes: ["./gateway.yml:/etc/radar-gateway/gateway.yml:ro", "console:/var/tmp"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8091/health"]
      interval: 10s
      timeout: 5s
    restart: unless-stopped

  prometheus:
    <<: *locked-down
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  kafka:
    image: *kafka-image
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      # Phones delete what is acknowledged, and nothing here copies it elsewhere. By default Kafka
      # would delete it after a week.
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 20s
      timeout: 20s
      start_period: 60s
    restart: unless-stopped

  schema-registry:
    image: confluentinc/cp-schema-registry:8.0.0
    depends_on:
      kafka: {condition: service_healthy}
    environment:
      SCHEMA_REGISTRY_HOST_NAME: schema-registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:9092
      SCHEMA_REGISTRY_KAFKASTORE_TOPIC_REPLICATION_FACTOR: 1
    # The image has bash, but not every release has curl.
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8081"]
      interval: 5s
      start_period: 90s
    restart: unless-stopped

  topics:
    image: *kafka-image
    depends_on:
      kafka: {condition: service_healthy}
    entrypoint: [sh, -ec]
    command:
      - >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists
        --topic heart_rate --partitions 3

  schemas:
    <<: *locked-down
    build: *build
    depends_on:
      schema-registry: {condition: service_healthy}
    volumes: ["./register-schemas.py:/opt/register-schemas.py:ro"]
    command: [python3, /opt/register-schemas.py, "http://schema-registry:8081", heart_rate]

volumes:
  console:
  kafka:
  prometheus:
