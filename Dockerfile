# The runtime base needs a glibc at least as new as the build base's, and libgcc.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

# The manifest without the targets whose files the next stage lacks.
FROM ${BUILD_IMAGE} AS manifest
COPY Cargo.toml Cargo.lock /manifest/
RUN sed -E -i '/^\[\[(bench|example|test)\]\]/,/^$/d' /manifest/Cargo.toml

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
# An empty crate builds the dependencies, in a layer that outlives edits to the source.
COPY --from=manifest /manifest/ ./
RUN mkdir src proto && touch src/lib.rs \
    && echo 'fn main() {}' | tee src/main.rs >proto/build.rs \
    && cargo build --locked --profile dist
COPY . .
RUN touch src/lib.rs src/main.rs proto/build.rs \
    && cargo build --locked --profile dist \
    && mv target/dist/shardmap /shardmap

FROM ${RUNTIME_IMAGE} AS runtime
COPY --from=build /shardmap /usr/local/bin/shardmap
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/shardmap"]
CMD ["controller"]
