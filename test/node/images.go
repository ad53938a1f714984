//go:build linux

package node

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// The images that are not the fixture's.
const (
	veleroImage    = fixture.Registry + "velero:v1.18.3"
	awsPluginImage = fixture.Registry + "velero-plugin-for-aws:1"
	standInsImage  = fixture.Registry + "stand-ins:1"
	apiServerImage = fixture.Registry + "kube-apiserver:1"
	// productName and productTag name what `make image` builds.
	productName, productTag = fixture.Registry + "velero-plugin-for-hypershift", "v0.0.1"
)

// image is one layer of files from this machine.
type image struct {
	names      []string
	entrypoint []string
	// files maps a path in the image to one here, and links to another in the image.
	files, links map[string]string
}

// shellTools are what the scripts in etcd's Pods use of a base image. OpenShift's
// has the same from GNU, and bash as its sh.
var shellTools = strings.Fields("bash cat cp curl df grep ln ls mkdir mv rm rmdir sha256sum sleep stat sync tail timeout")

// withShell adds shellTools and their libraries.
func (i image) withShell(t cluster.T) image {
	i.links = merged(i.links, map[string]string{"/bin": "/usr/bin", "/usr/bin/sh": "bash"})
	for _, name := range shellTools {
		path, err := exec.LookPath(name)
		cluster.Must(t, err)
		i.files["/usr/bin/"+name] = path
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(run(t, exec.Command("ldd", path)), -1) {
			i.files[library] = library
		}
	}
	return i
}

func merged(a, b map[string]string) map[string]string {
	maps.Copy(b, a)
	return b
}

func images(t cluster.T, tools cluster.NodeTools) []image {
	all := []image{
		{
			names: []string{veleroImage},
			files: map[string]string{"/velero": cluster.VeleroBinary(t, cluster.Velero118), "/velero-restore-helper": tools.RestoreHelper},
		},
		image{
			names: []string{awsPluginImage}, entrypoint: []string{"cp", "/velero-plugin-for-aws", "/target/"},
			files: map[string]string{"/velero-plugin-for-aws": tools.AWSPlugin},
		}.withShell(t),
		image{
			names:      []string{standInsImage, fixture.Registry + "ignition-server:1", fixture.Registry + "control-plane-operator:1", fixture.Registry + "cluster-api:1"},
			entrypoint: []string{"/usr/bin/pause"}, files: map[string]string{"/usr/bin/pause": tools.StandIns},
			links: map[string]string{"/usr/bin/control-plane-operator": "pause", "/usr/bin/cluster-etcd-operator": "pause"},
		}.withShell(t),
		// conda-forge's build needs the loader, which comes with the shell.
		image{
			names: []string{apiServerImage},
			files: map[string]string{"/usr/bin/kube-apiserver": filepath.Join(cluster.KubernetesDir(t), "kube-apiserver")},
		}.withShell(t),
	}
	for _, version := range []string{"3.5", "3.6"} {
		all = append(all, image{
			names: []string{fixture.Registry + "etcd:" + version},
			files: map[string]string{"/usr/bin/etcd": filepath.Join(cluster.EtcdPrograms(t, version), "etcd")},
			links: map[string]string{"/usr/bin/etcdctl": "etcd", "/usr/bin/etcdutl": "etcd"},
		}.withShell(t))
	}
	return all
}

// write saves the image as `docker save` would.
func (i image) write(t cluster.T, path string) {
	content := map[string][]byte{}
	for name, source := range i.files {
		var err error
		content[name], err = os.ReadFile(source)
		cluster.Must(t, err)
	}
	headers := []tar.Header{{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}}
	for name, target := range i.links {
		headers = append(headers, tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target})
	}
	layer := archive(t, content, headers...)
	entrypoint, entrypointErr := json.Marshal(i.entrypoint)
	names, namesErr := json.Marshal(i.names)
	cluster.Must(t, errors.Join(entrypointErr, namesErr, os.WriteFile(path, archive(t, map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": %s, "Layers": ["layer.tar"]}]`, names),
		"config.json": fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]},
			"config": {"Env": ["PATH=/usr/bin", "HOME=/tmp"], "Entrypoint": %s}}`, runtime.GOARCH, sha256.Sum256(layer), entrypoint),
	}), 0o644)))
}

// archive returns a tarball of files, followed by entries that have no content.
func archive(t cluster.T, files map[string][]byte, others ...tar.Header) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for name, content := range files {
		cluster.Must(t, writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err := writer.Write(content)
		cluster.Must(t, err)
	}
	for _, header := range others {
		cluster.Must(t, writer.WriteHeader(&header))
	}
	cluster.Must(t, writer.Close())
	return out.Bytes()
}

// writeImages puts every image, the product's too, into a new folder.
func writeImages(t cluster.T, folder string) {
	cluster.Must(t, os.Mkdir(folder, 0o755))
	for n, i := range images(t, cluster.BuildNodeTools(t)) {
		i.write(t, filepath.Join(folder, fmt.Sprint(n, ".tar")))
	}
	root := cluster.Root(t)
	run(t, exec.Command("make", "-C", root, "image", "PLATFORMS=linux/"+runtime.GOARCH, "VERSION="+productTag, "IMAGE=", "PUSH="))
	run(t, exec.Command("tar", "-C", filepath.Join(root, "dist", "image"), "-cf", filepath.Join(folder, "product.tar"), "."))
}

// run runs a command that must succeed, and returns what it printed.
func run(t cluster.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
