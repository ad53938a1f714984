# "make image" builds this image without a container engine. A test keeps the
# two in step: change deploy/mkimage and deploy/release.mk with this file.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
    -ldflags "-s -w -buildid= -X github.com/hcp-dr/velero-plugin-for-hypershift/internal/version.Version=$VERSION" \
    -o velero-plugin-for-hypershift .

FROM scratch
ARG VERSION=devel
LABEL org.opencontainers.image.title=velero-plugin-for-hypershift
LABEL org.opencontainers.image.licenses=Apache-2.0
LABEL org.opencontainers.image.version=$VERSION
# The commands need these roots to reach a cloud's object store from this image.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/LICENSE /licenses/LICENSE
COPY --from=build /src/velero-plugin-for-hypershift /velero-plugin-for-hypershift
# A number, so that the kubelet can verify runAsNonRoot. Any other user works too.
USER 65532:65532
ENTRYPOINT ["/velero-plugin-for-hypershift", "install", "/target"]
