//go:build e2e

package ship

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// registry is a registry on loopback, and the crane command that pulls from it.
type registry struct {
	t            *testing.T
	crane, image string
}

func startRegistry(t *testing.T) registry {
	t.Helper()
	// An empty config keeps the developer's logins and credential helpers out.
	config := t.TempDir()
	cluster.Must(t, os.WriteFile(filepath.Join(config, "config.json"), []byte("{}"), 0o600))
	t.Setenv("DOCKER_CONFIG", config)

	crane := strings.TrimSpace(output(t, command(t, filepath.Join(cluster.Root(t), "deploy", "mkimage"), "go", "tool", "-n", "crane")))
	serve := command(t, "", crane, "registry", "serve", "--address", "127.0.0.1:0")
	log, err := os.Create(filepath.Join(config, "registry.log"))
	cluster.Must(t, err)
	defer log.Close()
	serve.Stderr = log
	cluster.Must(t, serve.Start())
	t.Cleanup(func() { _ = serve.Wait() })
	var port string
	cluster.Eventually(t, func() (err error) {
		_, rest, _ := bytes.Cut(read(t, log.Name()), []byte("serving on port "))
		port, err = bufio.NewReader(bytes.NewReader(rest)).ReadString('\n')
		return err
	})
	return registry{t, crane, "127.0.0.1:" + strings.TrimSpace(port) + "/hcp-dr/" + program + ":" + version}
}

func (r registry) push(dir string, args ...string) {
	r.t.Helper()
	output(r.t, command(r.t, dir, "make", append([]string{"image", "PUSH=1", "IMAGE=" + r.image, "VERSION=" + version}, args...)...))
}

type imageConfig struct {
	User            string
	Entrypoint, Cmd []string
	Labels          map[string]string
}

// pull unpacks one architecture's image, and returns its root and its config.
func (r registry) pull(arch string) (string, imageConfig) {
	t := r.t
	t.Helper()
	root, archive := t.TempDir(), filepath.Join(t.TempDir(), "image.tar")
	output(t, command(t, "", r.crane, "export", "--platform=linux/"+arch, r.image, archive))
	output(t, command(t, root, "tar", "-xpf", archive))
	var file struct {
		OS, Architecture string
		Config           imageConfig
	}
	cluster.Must(t, json.Unmarshal([]byte(output(t, command(t, "", r.crane, "config", "--platform=linux/"+arch, r.image))), &file))
	if file.OS != "linux" || file.Architecture != arch {
		t.Errorf("the %s image says that it is for %s/%s", arch, file.OS, file.Architecture)
	}
	return root, file.Config
}

func TestImageRunsInVelero(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the image's binary runs only on Linux")
	}
	r := startRegistry(t)
	dir := checkout(t)
	r.push(dir, "PLATFORMS=linux/"+runtime.GOARCH)
	root, config := r.pull(runtime.GOARCH)

	t.Run("agrees with the Dockerfile", func(t *testing.T) { agreesWithDockerfile(t, dir, root, config) })
	cluster.Must(t, os.RemoveAll(dir))

	plugins := runEntrypoint(t, root, config)
	if got := output(t, command(t, "/", filepath.Join(plugins, program), "version")); got != version+"\n" {
		t.Errorf("the installed plugin's version is %q", got)
	}
	backUpAndRestore(t, plugins)
}

// runEntrypoint runs the init container, and returns its /target. As root it
// confines it to the image, under a user that the image has never heard of, as
// OpenShift does. Any other user runs it in place, as itself.
func runEntrypoint(t *testing.T, root string, config imageConfig) string {
	t.Helper()
	target := filepath.Join(root, "target")
	cluster.Must(t, os.Mkdir(target, 0o777))
	cluster.Must(t, os.Chmod(target, 0o777)) // as an emptyDir is
	entry, user := config.Entrypoint, uint32(os.Getuid())
	cmd := command(t, "/", filepath.Join(root, entry[0]), entry[1], filepath.Join(root, entry[2]))
	if user == 0 {
		user = 1000660000
		// The one thing that the program needs of a container's /proc.
		cluster.Must(t, os.MkdirAll(filepath.Join(root, "proc", "self"), 0o755))
		cluster.Must(t, os.Symlink(entry[0], filepath.Join(root, "proc", "self", "exe")))
		cluster.Must(t, os.Chmod(root, 0o755))
		cmd.Path, cmd.Args = entry[0], entry
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &syscall.Credential{Uid: user}}
	}
	cmd.Env = []string{}
	output(t, cmd)

	entries, err := os.ReadDir(target)
	if err != nil || len(entries) != 1 {
		t.Fatalf("/target holds %v (error: %v)", entries, err)
	}
	info, err := entries[0].Info()
	cluster.Must(t, err)
	if owner := info.Sys().(*syscall.Stat_t).Uid; info.Name() != program || info.Mode() != 0o755 || owner != user {
		t.Errorf("/target holds %s, with mode %v and owner %d", info.Name(), info.Mode(), owner)
	}
	return target
}

// agreesWithDockerfile stands in for a container engine: it runs the Dockerfile's
// build command on what .dockerignore lets through, and reads its last stage.
func agreesWithDockerfile(t *testing.T, dir, root string, config imageConfig) {
	context := t.TempDir()
	for line := range strings.Lines(string(read(t, dir, ".dockerignore"))) {
		if path, ok := strings.CutPrefix(strings.TrimSpace(line), "!"); ok {
			output(t, command(t, dir, "cp", "-R", path, context))
		}
	}
	want := imageConfig{Labels: map[string]string{}}
	var base string
	var wantFiles []string
	for line := range strings.Lines(strings.ReplaceAll(string(read(t, dir, "Dockerfile")), "\\\n", "")) {
		switch verb, rest, _ := strings.Cut(strings.TrimSpace(line), " "); {
		case verb == "FROM":
			base = rest
		case verb == "RUN" && strings.Contains(rest, "go build"):
			build := command(t, context, "sh", "-c", rest)
			build.Env = append(build.Env, "VERSION="+version, "TARGETARCH="+runtime.GOARCH)
			output(t, build)
		case verb == "COPY" && base == "scratch":
			paths := strings.Fields(rest)
			wantFiles = append(wantFiles, paths[2])
			if source, ok := strings.CutPrefix(paths[1], "/src/"); ok && !bytes.Equal(read(t, context, source), read(t, root, paths[2])) {
				t.Errorf("the two builds differ in %s", paths[2])
			}
		case verb == "USER":
			want.User = rest
		case verb == "LABEL":
			key, value, _ := strings.Cut(rest, "=")
			want.Labels[key] = strings.ReplaceAll(value, "$VERSION", version)
		case verb == "ENTRYPOINT":
			cluster.Must(t, json.Unmarshal([]byte(rest), &want.Entrypoint))
		case base == "scratch" && !slices.Contains([]string{"", "#", "ARG"}, verb):
			t.Errorf("make image has no match for %q", line)
		}
	}
	if diff := cmp.Diff(want, config); diff != "" || config.User != "65532:65532" {
		t.Errorf("user %q; config (-Dockerfile +make image):\n%s", config.User, diff)
	}
	var files []string
	cluster.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, strings.TrimPrefix(path, root))
		}
		return err
	}))
	if diff := cmp.Diff(wantFiles, files); diff != "" {
		t.Errorf("files (-Dockerfile +make image):\n%s", diff)
	}
	if !x509.NewCertPool().AppendCertsFromPEM(read(t, root, "etc/ssl/certs/ca-certificates.crt")) {
		t.Error("the image has no root certificate")
	}
}

func TestImageOfAStandInHasTwoPlatformsAndOneDigest(t *testing.T) {
	r := startRegistry(t)
	r.push(standIn(t))
	output(t, command(t, "", r.crane, "validate", "--remote", r.image))
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		root, _ := r.pull(arch)
		binary, err := elf.NewFile(bytes.NewReader(read(t, root, program)))
		cluster.Must(t, err)
		if binary.Machine != machine {
			t.Errorf("the %s image holds a binary for %s", arch, binary.Machine)
		}
	}

	// Another folder, no push: the layout holds the image that the registry has.
	dir := standIn(t)
	output(t, command(t, dir, "make", "image", "VERSION="+version))
	var layout struct{ Manifests []struct{ Digest string } }
	cluster.Must(t, json.Unmarshal(read(t, dir, "dist/image/index.json"), &layout))
	if pushed := strings.TrimSpace(output(t, command(t, "", r.crane, "digest", r.image))); len(layout.Manifests) != 1 || layout.Manifests[0].Digest != pushed {
		t.Errorf("the registry has %s, and the layout %v", pushed, layout.Manifests)
	}
}

func TestMakeImageRefuses(t *testing.T) {
	dir := standIn(t)
	for arg, want := range map[string]string{
		"PUSH=1":                 "needs a registry, a name and a tag",
		"IMAGE=plugin:v1":        "needs a registry, a name and a tag",
		"PLATFORMS=darwin/arm64": "needs a static Linux binary",
	} {
		cmd := exec.CommandContext(t.Context(), "make", "-C", dir, "image", arg)
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("make image %s: %v\n%s", arg, err, out)
		}
	}
}
