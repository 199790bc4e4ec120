# One service on 127.0.0.1:8000:            docker compose up --build
# Replicas behind nginx on 127.0.0.1:8080:  docker compose --profile scale up --build nginx
# On an NVIDIA GPU, on 127.0.0.1:8001:      docker compose --profile gpu up --build gpu

x-opwright: &opwright
  build: .
  environment:
    OPWRIGHT_MODELS: /models
    OPWRIGHT_THREADS: ${OPWRIGHT_THREADS:-}
    OPWRIGHT_API_KEYS: ${OPWRIGHT_API_KEYS:-}
    OPWRIGHT_READ_KEYS: ${OPWRIGHT_READ_KEYS:-}
    OPWRIGHT_CORS_ORIGINS: ${OPWRIGHT_CORS_ORIGINS:-}
    # Safe only because the ports are published on loopback. Set keys before you publish them elsewhere.
    OPWRIGHT_ALLOW_OPEN: "true"
    OPWRIGHT_ALLOWED_HOSTS: ${OPWRIGHT_ALLOWED_HOSTS:-opwright,gpu,replica,nginx,host.docker.internal}
  volumes:
    - data:/data
    - cache:/cache
    - ./models:/models:ro
  read_only: true
  tmpfs:
    - /tmp
  cap_drop:
    - ALL
  security_opt:
    - no-new-privileges:true
  stop_grace_period: 60s
  restart: unless-stopped

services:
  opwright:
    <<: *opwright
    ports:
      - "127.0.0.1:8000:8000"

  gpu:
    <<: *opwright
    profiles: [gpu]
    build:
      context: .
      args:
        EXTRAS: "[opencl]"
    ports:
      - "127.0.0.1:8001:8000"
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, compute, utility]

  replica:
    <<: *opwright
    profiles: [scale]
    deploy:
      replicas: ${OPWRIGHT_REPLICAS:-2}

  nginx:
    image: nginx:stable
    profiles: [scale]
    depends_on:
      replica:
        condition: service_healthy
    entrypoint: [nginx, -e, stderr, -p, /tmp, -c, /etc/nginx/nginx.conf]
    user: nginx
    ports:
      - "127.0.0.1:8080:8080"
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
      # Uploads wait here, so it is a volume and not memory.
      - /tmp
    read_only: true
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    restart: unless-stopped

volumes:
  data:
  cache:
