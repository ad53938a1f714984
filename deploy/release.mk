# Release binaries and the container image. The Makefile includes this file, and sets its variables.

comma := ,
# $(call binaries,DEFAULT): a file in dist/ for each os/arch of PLATFORMS, else of DEFAULT.
binaries = $(addprefix dist/velero-plugin-for-hypershift_,$(subst /,_,$(subst $(comma), ,$(or $(PLATFORMS),$(1)))))
image_binaries = $(call binaries,linux/amd64 linux/arm64)
release_binaries = $(call binaries,linux/amd64 linux/arm64 darwin/amd64 darwin/arm64)
# The same files under the names that people type.
short_binaries = $(foreach name,$(SHORT_NAMES),$(subst dist/velero-plugin-for-hypershift_,dist/$(name)_,$(release_binaries)))
release_files = $(release_binaries) $(short_binaries) $(addprefix dist/,$(COMPLETERS))
sha256sum = $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)
mkimage = go run -C deploy/mkimage -trimpath . -image='$(IMAGE)' -push='$(or $(PUSH),false)'

.PHONY: image release image-options always

image: image-options $(image_binaries) ## Build the image in dist/image; PUSH=1 IMAGE=name:tag pushes it, PLATFORMS= narrows it
	rm -rf dist/image
	$(mkimage) -version='$(VERSION)' -license=../../LICENSE -layout=../../dist/image $(addprefix ../../,$(image_binaries))

release: $(release_files) ## Build reproducible Linux and macOS binaries under each name, with checksums, in dist/
	cd dist && $(sha256sum) $(notdir $^) > SHA256SUMS

# A pattern rule with several targets would be run only once for them all.
define short_binary
dist/$(1)_%: dist/velero-plugin-for-hypershift_%
	ln -f $$< $$@
endef
$(foreach name,$(SHORT_NAMES),$(eval $(call short_binary,$(name))))

# A typing mistake is reported before the minutes of compiling.
image-options:
	@$(mkimage) -check

# The variables that could change the output are pinned, so that the bytes
# depend only on the source, VERSION and the Go release.
dist/velero-plugin-for-hypershift_%: always
	CGO_ENABLED=0 GOFLAGS=-mod=readonly GOWORK=off GOAMD64=v1 GOARM64=v8.0 \
	GOOS=$(word 1,$(subst _, ,$*)) GOARCH=$(word 2,$(subst _, ,$*)) go build -trimpath -buildvcs=false \
		-ldflags '-s -w -buildid= -X github.com/hcp-dr/velero-plugin-for-hypershift/internal/version.Version=$(VERSION)' -o $@ .
