FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/fondaco-cli --root /built

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --create-home --home-dir /var/lib/fondaco fondaco
COPY --from=build /built/bin/fondaco /usr/local/bin/
USER fondaco
WORKDIR /var/lib/fondaco
VOLUME /var/lib/fondaco
EXPOSE 3002
# tini passes signals on, and reaps what a command leaves behind.
ENTRYPOINT ["tini", "--", "fondaco"]
CMD ["serve", "--config", "/etc/fondaco/fondaco.toml", "--listen", "0.0.0.0:3002"]
