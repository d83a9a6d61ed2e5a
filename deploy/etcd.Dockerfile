# Debian's etcd, which is the one that Leveret's tests use.
FROM debian:bookworm-slim
RUN apt-get update \
  && apt-get install -y --no-install-recommends etcd-server etcd-client \
  && rm -rf /var/lib/apt/lists/*
USER etcd
ENV ETCD_UNSUPPORTED_ARCH=arm64 ETCD_DATA_DIR=/var/lib/etcd/leveret
VOLUME /var/lib/etcd
HEALTHCHECK --interval=5s --timeout=5s CMD ["etcdctl", "endpoint", "health"]
CMD ["etcd"]
