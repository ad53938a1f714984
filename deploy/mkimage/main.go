// Command mkimage packs Linux builds of the plugin into the image that the
// Dockerfile describes, with no container engine. "make image" runs it. It is a
// module of its own, to keep its dependencies out of the plugin's.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var (
	image     = flag.String("image", "", "the image's name, with registry and tag")
	push      = flag.Bool("push", false, "push the image, with the login of docker or podman")
	check     = flag.Bool("check", false, "only check -image and -push")
	version   = flag.String("version", "devel", "the version label, and the tag in the layout")
	license   = flag.String("license", "LICENSE", "the licence file to include")
	layoutDir = flag.String("layout", "image", "the folder to write the OCI layout to")
)

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "mkimage:", err)
		os.Exit(1)
	}
}

func run(binaries []string) error {
	var tag name.Tag
	if *image != "" || *push {
		// Strict, or a name with no registry would be pushed to Docker Hub.
		var err error
		if tag, err = name.NewTag(*image, name.StrictValidation); err != nil {
			return fmt.Errorf("IMAGE=%q needs a registry, a name and a tag, such as registry.example.com/velero-plugin-for-hypershift:v1: %w", *image, err)
		}
	}
	if *check {
		return nil
	}
	if len(binaries) == 0 {
		return errors.New("name one Linux binary for each architecture")
	}

	index, err := buildIndex(binaries, *license, *version)
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if err := writeLayout(index); err != nil {
		return fmt.Errorf("writing the OCI layout: %w", err)
	}
	fmt.Println("built", digest)
	if !*push {
		return nil
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w; check the name, and log in with docker or podman", tag, err)
	}
	fmt.Printf("pushed %s@%s\n", tag, digest)
	return nil
}

// writeLayout names the index as one entry, which is how tools copy all of its
// platforms at once.
func writeLayout(index v1.ImageIndex) error {
	path, err := layout.Write(*layoutDir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": *version}))
}
