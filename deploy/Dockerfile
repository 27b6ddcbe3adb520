# From the project's root, with docker or buildah:
#   docker build -f deploy/Dockerfile --target trainer -t streamtrain-trainer:0.3.0 .
#   docker build -f deploy/Dockerfile --target server -t streamtrain-server:0.3.0 .

# Bookworm is the last Debian with Java 17, which Spark 3.5 needs.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# A rule may name a time zone.
RUN test -d /usr/share/zoneinfo || { apt-get update \
    && apt-get install --yes --no-install-recommends tzdata && rm -rf /var/lib/apt/lists/*; }

FROM base AS server
RUN --mount=target=/source cd /source \
    && pip install --no-compile "pip>=25.1" \
    && pip install --no-compile --group serve \
    && pip install --no-compile --no-deps . \
    && sh deploy/trim-server
USER 65534:65534
EXPOSE 8080
ENTRYPOINT ["streamtrain"]
CMD ["serve", "-c", "/etc/streamtrain/config.yaml"]

FROM base AS trainer
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*
ENV STREAMTRAIN_CACHE_DIR=/opt/streamtrain
RUN --mount=target=/source pip install "/source[aws,gcp,mlflow]" \
    && streamtrain jars --msk \
    && chmod -R a+rX /opt/streamtrain
COPY --chmod=755 deploy/spark-executor /usr/local/bin/spark-executor
USER 65534:65534
EXPOSE 9108
ENTRYPOINT ["streamtrain"]
CMD ["train", "-c", "/etc/streamtrain/config.yaml"]
