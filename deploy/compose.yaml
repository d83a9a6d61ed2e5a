# Three nodes and an etcd on one machine. docs/reference/deployment.md says how to start them.

x-node: &node
  build: ..
  restart: unless-stopped
  depends_on:
    etcd: { condition: service_healthy }
  environment:
    LEVERET_ETCD: http://etcd:2379
    LEVERET_CLUSTER_SECRET: ${LEVERET_CLUSTER_SECRET:?put one in deploy/.env}
    # `guest` cannot log in through a published port, so the cluster starts with another user.
    RABBITMQ_DEFAULT_USER: admin
    RABBITMQ_DEFAULT_PASS: ${LEVERET_PASSWORD:?put one in deploy/.env}
    # For commands such as `docker compose exec a leveret status`.
    LEVERET_USER: admin
    LEVERET_PASSWORD: ${LEVERET_PASSWORD}
  networks: [default, coordination]
  # A stopping node hands over its queues first.
  stop_grace_period: 1m
  ulimits: { nofile: 131072 }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  a:
    <<: *node
    command: serve --node-name a --advertise a
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["a:/var/lib/leveret"]
  b:
    <<: *node
    command: serve --node-name b --advertise b
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["b:/var/lib/leveret"]
  c:
    <<: *node
    command: serve --node-name c --advertise c
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["c:/var/lib/leveret"]

  etcd:
    build: { context: ., dockerfile: etcd.Dockerfile }
    restart: unless-stopped
    environment:
      ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd:2379
    networks: [coordination]
    volumes: ["etcd:/var/lib/etcd"]

networks:
  # Whoever reaches etcd controls the cluster, so applications belong on `default`.
  coordination: { internal: true }

volumes: { a: {}, b: {}, c: {}, etcd: {} }
