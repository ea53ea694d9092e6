# The service on Redis and SeaweedFS. It needs three secrets in .env; see docs/service.md.
name: compile-cache

x-image: &image
  build:
    context: .
    dockerfile: deploy/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: compile-cache
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env, for example to the output of openssl rand -hex 24}

x-bucket: &bucket
  AWS_DEFAULT_REGION: us-east-1
  COMPILE_CACHE_S3_ENDPOINT_URL: http://seaweedfs:8333
  COMPILE_CACHE_S3_BUCKET: compile-cache

services:
  service:
    <<: *image
    environment:
      <<: [*s3-credentials, *bucket]
      COMPILE_CACHE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env, for example to the output of openssl rand -hex 24}@redis:6379/0
      COMPILE_CACHE_ADMIN_TOKEN: ${COMPILE_CACHE_ADMIN_TOKEN:?set it in .env, for example to the output of openssl rand -hex 24}
      COMPILE_CACHE_LOG_FORMAT: json
      COMPILE_CACHE_WORKERS: ${COMPILE_CACHE_WORKERS:-2}
      COMPILE_CACHE_MAX_SIZE: ${COMPILE_CACHE_MAX_SIZE:-50GB}
      COMPILE_CACHE_TTL: ${COMPILE_CACHE_TTL:-}
    ports:
      - ${COMPILE_CACHE_PUBLISH_ADDRESS:-127.0.0.1}:${COMPILE_CACHE_PORT:-8471}:8471
    volumes:
      # For uploads whose digest is being checked, and recent large blobs.
      - scratch:/tmp
    networks: [default, storage]
    depends_on:
      redis:
        condition: service_healthy
      bucket:
        condition: service_completed_successfully
    stop_grace_period: 35s
    restart: unless-stopped

  bucket:
    <<: *image
    entrypoint: [python, /opt/compile-cache/prepare_bucket.py]
    environment:
      <<: [*s3-credentials, *bucket]
    healthcheck:
      disable: true
    networks: [storage]
    depends_on:
      seaweedfs:
        condition: service_healthy

  redis:
    image: redis:8.8.0
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env, for example to the output of openssl rand -hex 24}
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 12
    volumes:
      - redis:/data
    networks: [storage]
    restart: unless-stopped

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    # Only S3 asks for credentials, so the master, volume and filer stay on the container's loopback.
    command:
      - server
      - -s3
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumePreallocate=false
    environment:
      <<: *s3-credentials
      WEED_MASTER_VOLUME_GROWTH_COPY_1: "1"
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24
    volumes:
      - seaweedfs:/data
    networks: [storage]
    restart: unless-stopped

networks:
  storage:
    internal: true

volumes:
  redis:
  scratch:
  seaweedfs:
