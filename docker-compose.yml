services:
  opwright:
    build: .
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      OPWRIGHT_MODELS: /models
      OPWRIGHT_THREADS: ${OPWRIGHT_THREADS:-}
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
    restart: unless-stopped

volumes:
  data:
  cache:
