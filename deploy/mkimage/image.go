package main

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const program = "velero-plugin-for-hypershift"

// epoch stands for every time in the image, so that its digest depends on content alone.
var epoch = time.Unix(0, 0).UTC()

func buildIndex(binaries []string, licenseFile, version string) (v1.ImageIndex, error) {
	license, err := os.ReadFile(licenseFile)
	if err != nil {
		return nil, err
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, file := range slices.Compact(slices.Sorted(slices.Values(binaries))) {
		binary, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		platform, err := platformOf(binary)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		image, err := buildImage(platform, version, []entry{
			{name: "etc/"}, {name: "etc/ssl/"}, {name: "etc/ssl/certs/"},
			{"etc/ssl/certs/ca-certificates.crt", 0o644, roots()},
			{name: "licenses/"},
			{"licenses/LICENSE", 0o644, license},
			{program, 0o755, binary},
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	return index, nil
}

// platformOf asks the binary itself, so that no image can carry the wrong label.
func platformOf(binary []byte) (v1.Platform, error) {
	info, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return v1.Platform{}, err
	}
	built := map[string]string{}
	for _, setting := range info.Settings {
		built[setting.Key] = setting.Value
	}
	if built["GOOS"] != "linux" || built["CGO_ENABLED"] != "0" {
		return v1.Platform{}, fmt.Errorf("an image needs a static Linux binary, not GOOS=%s CGO_ENABLED=%s; use PLATFORMS=linux/amd64,linux/arm64", built["GOOS"], built["CGO_ENABLED"])
	}
	return v1.Platform{OS: "linux", Architecture: built["GOARCH"]}, nil
}

// roots returns Mozilla's root certificates as go.mod pins them, not the
// builder's. A PEM file cannot express a root's constraints, so those are left out.
func roots() []byte {
	var file []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return file
}

// entry is a file or, if its name ends in a slash, a folder.
type entry struct {
	name    string
	mode    int64
	content []byte
}

func buildImage(platform v1.Platform, version string, entries []entry) (v1.Image, error) {
	layer, err := buildLayer(entries)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture,
		Created: v1.Time{Time: epoch},
		RootFS:  v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       "65532:65532",
			Entrypoint: []string{"/" + program, "install", "/target"},
			Labels: map[string]string{
				"org.opencontainers.image.title":    program,
				"org.opencontainers.image.licenses": "Apache-2.0",
				"org.opencontainers.image.version":  version,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: epoch}, CreatedBy: "make image"}})
}

func buildLayer(entries []entry) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: e.name, Mode: e.mode, Size: int64(len(e.content)), ModTime: epoch}
		if strings.HasSuffix(e.name, "/") {
			header.Typeflag, header.Mode = tar.TypeDir, 0o755
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
