# A trial on one machine: docker compose -f docker/compose.yaml up --build
# Kafka has one node and no authentication, so every port is published on 127.0.0.1 only.
name: stream-nb

x-stream-nb: &stream-nb
  build: { context: .., dockerfile: docker/Dockerfile }
  environment: &environment
    STREAM_NB_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
  depends_on:
    topics: { condition: service_completed_successfully }
  restart: unless-stopped
  stop_grace_period: 30s
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: &kafka-image apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    restart: unless-stopped
    stop_grace_period: 30s
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The source never stops, so retention bounds disk use. The model's topics override it.
      KAFKA_LOG_RETENTION_HOURS: 2
      KAFKA_LOG_ROLL_HOURS: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  # A worker creates the topics that it writes, but exits if its input topic is missing.
  topics:
    image: *kafka-image
    depends_on:
      kafka: { condition: service_healthy }
    entrypoint: [sh, -ec]
    command:
      - >-
        for topic in payments.events payments.reports; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
        --create --if-not-exists --topic $$topic --partitions 6; done

  source:
    <<: *stream-nb
    command: [demo-source, -c, /etc/stream-nb/demo.toml]

  worker:
    <<: *stream-nb
    command: [run, -c, /etc/stream-nb/demo.toml]
    deploy: { replicas: 3 }
    environment:
      <<: *environment
      STREAM_NB_MONITORING__HOST: 0.0.0.0
      STREAM_NB_MONITORING__PORT: 9464
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/healthz")
      interval: 15s
      timeout: 5s
      start_period: 30s

  dashboard:
    <<: *stream-nb
    command: [dashboard, -c, /etc/stream-nb/demo.toml, --host, 0.0.0.0, --port, "8050"]
    ports: ["127.0.0.1:8050:8050"]

  serve:
    <<: *stream-nb
    command: [serve, -c, /etc/stream-nb/demo.toml, --host, 0.0.0.0, --port, "8060"]
    ports: ["127.0.0.1:8060:8060"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8060/readyz")
      interval: 15s
      timeout: 5s
      start_period: 60s

  prometheus:
    image: prom/prometheus:v3.16.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:13.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
    environment:
      # Anonymous users have read access, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/stream-nb.json

volumes:
  kafka:
