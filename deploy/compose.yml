# A cluster to try neap with. NATS has no logins here, and is reachable only from these containers.
#
#   docker compose -f deploy/compose.yml up --build --detach
#   docker compose -f deploy/compose.yml exec control neap run --cwd / -- echo hello
#
# The dashboard is at http://127.0.0.1:7327/.
name: neap

x-neap: &neap
  build: { context: .., dockerfile: deploy/Dockerfile }
  environment: { NEAP_URL: "nats://nats:4222", NEAP_DIR: /tmp/neap }
  depends_on: [nats]
  restart: unless-stopped

services:
  nats:
    image: nats:2
    command: [--jetstream, --store_dir, /data]
    volumes: ["store:/data"]
    restart: unless-stopped
  control:
    <<: *neap
    command: [serve, control, --config, /control.toml]
    configs: [{ source: control, target: /control.toml }]
    ports: ["127.0.0.1:7327:7327"]
  # Without a writable cgroup, its isolation is "none".
  node:
    <<: *neap
    command: [serve, node]
    deploy:
      replicas: 2
      resources: { limits: { cpus: "1", memory: 1G } }

configs:
  control:
    content: |
      [control]
      dashboard = "0.0.0.0:7327"

volumes:
  store:
