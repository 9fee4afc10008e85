FROM docker.io/library/debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends \
    buildah ca-certificates corkscrew crun curl git lighttpd openssh-client && rm -rf /var/lib/apt/lists/*
