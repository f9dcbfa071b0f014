# An image with only the static binary, for `COPY --from`. Its context is `target/dist`, or a folder
# that has both processors' builds.
#
#   docker build --file release/Dockerfile --tag dblock-binary target/dist

FROM scratch AS amd64
COPY --chmod=755 x86_64-linux-static/dblock /dblock

FROM scratch AS arm64
COPY --chmod=755 aarch64-linux-static/dblock /dblock

FROM ${TARGETARCH}
USER 65534
ENTRYPOINT ["/dblock"]
