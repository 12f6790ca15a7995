# From the repository's root: docker build -f deploy/Dockerfile -t snowsink .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# Without the emulator, which production does not need.
RUN cargo install --locked --no-default-features --features aws --path ingest/cli --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 tzdata \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/snowsink /usr/local/bin/
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["snowsink"]
CMD ["run", "--config", "/etc/snowsink/snowsink.toml", "--listen", "0.0.0.0:9464", "--log-format", "json"]
