# From the repository's root:
#
#   docker build -f configs/Dockerfile -t qbridge .
#   docker run -v "$PWD/conf:/etc/qbridge:ro" -v qbridge-state:/var/lib/qbridge qbridge
#
# The binary is static, and so leaves out IBM MQ, whose client library needs a dynamic linker.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -tags noibmmq -o /out/qbridge ./cmd/qbridge && mkdir /out/state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/qbridge /usr/bin/qbridge
COPY --from=build --chown=65532:65532 /out/state /var/lib/qbridge
ENV QBRIDGE_STATE_DIR=/var/lib/qbridge
VOLUME /var/lib/qbridge
# Commands find /etc/qbridge/qbridge.yaml by themselves: docker exec NAME qbridge status
WORKDIR /etc/qbridge
USER 65532:65532
ENTRYPOINT ["/usr/bin/qbridge"]
CMD ["run", "--log-format", "json"]
