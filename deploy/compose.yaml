# SOURCE=csi:0 docker compose -f deploy/compose.yaml up --detach --build
# Docker's default runtime must be nvidia, because Ubuntu 18.04's docker-compose 1.17.1 has no `runtime` key.
version: "2.3"
services:
  fruitjet:
    image: fruitjet
    build:
      context: ..
      dockerfile: Dockerfile.l4t
      args:
        BASE: "${BASE:-nvcr.io/nvidia/l4t-base:r32.7.1}"
    command: ["serve", "${MODEL:-strawberry}", "${SOURCE:-usb:0}", "--host", "0.0.0.0"]
    network_mode: host # so that the printed address is the board's
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges"]
    group_add: ["${RENDER_GID:-44}"] # the host's render group, from JetPack 6; 44 is video
    devices: ["${CAMERA:-/dev/video0}"]
    shm_size: 256m # frames pass through it
    volumes:
      - engines:/var/cache/fruitjet
      - state:/var/lib/fruitjet
      - ${MODELS:-./models}:/models:ro
      - /tmp:/tmp # for argus_socket, which a restart of Argus replaces
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      interval: 30s
      timeout: 10s
      start_period: 2m
volumes:
  engines:
  state:
