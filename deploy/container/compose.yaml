# A server and workers on one machine. Experiments and their inputs go into $CAIRN_DATA:
#
#   CAIRN_DATA=$PWD docker compose up --detach
#   CAIRN_DATA=$PWD docker compose exec server cairn run /data/experiment.yaml
#   CAIRN_DATA=$PWD docker compose exec server cairn ui
#
# Open the dashboard's link with localhost in place of `server`.
name: cairn

x-common: &common
  image: cairn:0.1.0
  init: true
  restart: unless-stopped
  volumes:
    - workspace:/workspace
    - ${CAIRN_DATA:?name the folder with your experiments and inputs}:/data:ro

services:
  server:
    <<: *common
    build: {context: ../.., dockerfile: deploy/container/Dockerfile}
    command:
      - server
      - --listen=0.0.0.0:7463
      - --advertise=server
      - --metrics=0.0.0.0:9463
      - --ui=0.0.0.0:8443
    ports: ["127.0.0.1:8443:8443", "127.0.0.1:9463:9463"]

  worker:
    <<: *common
    command: [worker, --grace=2m]
    pull_policy: never
    depends_on: [server]
    stop_grace_period: 150s

  # With --profile gpu.
  gpu-worker:
    <<: *common
    profiles: [gpu]
    command: [worker, --grace=2m]
    pull_policy: never
    depends_on: [server]
    stop_grace_period: 150s
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, utility, compute]}]

volumes:
  workspace:
