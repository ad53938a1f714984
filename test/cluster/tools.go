package cluster

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// The versions of Velero that test/tools builds.
const (
	Velero118 = "1.18"
	Velero114 = "1.14"
)

const pluginName = "velero-plugin-for-hypershift"

// noMetrics stops Velero's controller manager from opening :8080 on every
// interface, for which it has no flag.
const noMetrics = "-X sigs.k8s.io/controller-runtime/pkg/metrics/server.DefaultBindAddress=0"

// tool is a program built from a module in test/tools.
type tool struct {
	name, module, pkg string
	flags             []string
}

var (
	s3Server  = tool{name: "s3", module: "s3", pkg: "."}
	awsPlugin = tool{"velero-plugin-for-aws", "velero-1.18", "github.com/vmware-tanzu/velero-plugin-for-aws/velero-plugin-for-aws", []string{
		// The EC2 client is most of the build, and no test calls it.
		"-gcflags=github.com/aws/aws-sdk-go-v2/service/ec2=" + unoptimised, "-ldflags=-s -w",
	}}
	veleros = map[string]tool{
		Velero118: {"velero", "velero-1.18", "github.com/vmware-tanzu/velero/cmd/velero", []string{
			"-ldflags=" + noMetrics + " -X github.com/vmware-tanzu/velero/pkg/buildinfo.Version=v1.18.3",
		}},
		// 1.14 shares no dependency with the plugin and is never benchmarked,
		// so it is compiled the quickest way.
		Velero114: {"velero", "velero-1.14", "github.com/vmware-tanzu/velero/cmd/velero", []string{
			"-gcflags=all=" + unoptimised,
			"-ldflags=-s -w " + noMetrics + " -X github.com/vmware-tanzu/velero/pkg/buildinfo.Version=v1.14.0",
		}},
	}
)

// VeleroVersion is the version that servers run unless told otherwise: that
// in E2E_VELERO, or 1.18.
func VeleroVersion() string { return cmp.Or(os.Getenv("E2E_VELERO"), Velero118) }

// VeleroBinary returns the path of the velero program, building it if need be.
func VeleroBinary(t T, version string) string {
	t.Helper()
	velero, ok := veleros[version]
	if !ok {
		t.Fatalf("no Velero %q in test/tools: set E2E_VELERO to %s or %s", version, Velero118, Velero114)
	}
	return velero.path(t)
}

// Root returns the directory of the project's go.mod.
func Root(t T) string {
	t.Helper()
	dir, err := root()
	Must(t, err)
	return dir
}

var root = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "test", "tools", "s3", "go.mod")) {
			return dir, nil
		}
	}
	return "", errors.New("the local cluster must be started from inside the project's checkout")
})

// path returns the tool from the cache, where its key covers its module's
// files and its flags.
func (tl tool) path(t T) string {
	t.Helper()
	module := filepath.Join(Root(t), "test", "tools", tl.module)
	files, err := os.ReadDir(module)
	Must(t, err)
	key := sha256.New()
	fmt.Fprintln(key, tl.flags, runtime.Version())
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(module, file.Name()))
		Must(t, err)
		key.Write(content)
	}
	dir := cacheDir(t, fmt.Sprintf("%s-%x", tl.module, key.Sum(nil)[:6]))
	binary := filepath.Join(dir, tl.name)
	if exists(binary) {
		return binary
	}
	defer lock(t, binary)()
	if !exists(binary) {
		args := slices.Concat([]string{"build", "-trimpath", "-o", binary + ".new"}, tl.flags, []string{tl.pkg})
		prepare(t, fmt.Sprintf("building %s from test/tools/%s, once", tl.name, tl.module), module, []string{"CGO_ENABLED=0"}, "go", args...)
		Must(t, os.Rename(binary+".new", binary))
	}
	return binary
}

// pluginBuild is this project's binary, built once for each run.
type pluginBuild struct {
	what, flag, env string

	mu   sync.Mutex
	path string
}

var (
	plainPlugin = &pluginBuild{what: "building the plugin", flag: "-race=false", env: "CGO_ENABLED=0"}
	racePlugin  = &pluginBuild{what: "building the plugin with the race detector", flag: "-race", env: "CGO_ENABLED=1"}
)

// Plugin returns the path of this project's binary, which has the race
// detector if E2E_RACE is 1.
func Plugin(t T) string {
	t.Helper()
	if os.Getenv("E2E_RACE") == "1" {
		return racePlugin.get(t)
	}
	return plainPlugin.get(t)
}

func (b *pluginBuild) get(t T) string {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.path != "" {
		return b.path
	}
	// A lasting path lets go build skip the link when nothing has changed.
	key := sha256.Sum256([]byte(Root(t) + b.flag))
	binary := filepath.Join(cacheDir(t, fmt.Sprintf("plugin-%x", key[:6])), pluginName)
	defer lock(t, binary)()
	prepare(t, b.what, Root(t), []string{b.env}, "go", "build", "-trimpath", b.flag, "-o", binary, ".")
	b.path = binary
	return binary
}

// Installed returns a folder in the cache, which a shell script has filled once.
// The script runs in that folder.
func Installed(t T, name, script string) string {
	t.Helper()
	dir := filepath.Join(cacheDir(t, ""), fmt.Sprintf("%s-%.6x", name, sha256.Sum256([]byte(script))))
	defer lock(t, dir)()
	if done := filepath.Join(dir, "installed"); !exists(done) {
		Must(t, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)))
		prepare(t, "installing "+name+", once", dir, nil, "sh", "-ec", script)
		Must(t, os.WriteFile(done, nil, 0o644))
	}
	return dir
}

// UnpackDebs begins a script for Installed. It defines "unpack PACKAGE...", which
// takes Debian's packages with no root, and starts no service.
const UnpackDebs = `mkdir -p lists/partial
get() { apt-get -qq -o Dir::State::lists="$PWD/lists" -o Dir::Cache="$PWD" "$@"; }
unpack() { for name; do get download "$name"; dpkg-deb -x "$name"_*.deb .; done; }
get update
`

// NodeTools are the programs from test/tools that a real node needs, besides
// Velero's server and etcd.
type NodeTools struct{ StandIns, AWSPlugin, RestoreHelper string }

// BuildNodeTools also builds all else that tests on the node can ask for, since
// nothing can be downloaded there.
func BuildNodeTools(t T) NodeTools {
	t.Helper()
	for _, other := range []tool{s3Server, clusterAPI, veleros[Velero118]} {
		other.path(t)
	}
	kubernetesDir(t)
	Plugin(t)
	return NodeTools{
		StandIns:      tool{"stand-ins", "node", ".", []string{"-ldflags=-s -w"}}.path(t),
		AWSPlugin:     awsPlugin.path(t),
		RestoreHelper: tool{"velero-restore-helper", "velero-1.18", "github.com/vmware-tanzu/velero/cmd/velero-restore-helper", nil}.path(t),
	}
}

// kubernetesDir returns a directory that holds kube-apiserver and etcd.
func kubernetesDir(t T) string {
	t.Helper()
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		if !exists(filepath.Join(dir, "kube-apiserver")) || !exists(filepath.Join(dir, "etcd")) {
			t.Fatalf("KUBEBUILDER_ASSETS is %s, which lacks kube-apiserver or etcd: correct it or unset it", dir)
		}
		return dir
	}
	dir := cacheDir(t, "kubernetes-1.34")
	// The link is made last, so an interrupted install is done again.
	link := filepath.Join(dir, "bin")
	defer lock(t, link)()
	if exists(link) {
		return link
	}
	prefix := filepath.Join(dir, "install")
	Must(t, os.RemoveAll(prefix))
	bin := filepath.Join(prefix, "bin")
	if _, err := exec.LookPath("micromamba"); err == nil {
		prepare(t, "installing kube-apiserver and etcd with micromamba, once", dir, nil,
			"micromamba", "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "kubernetes-server=1.34", "etcd")
	} else {
		bin = prepare(t, "installing kube-apiserver and etcd with setup-envtest, once", dir, nil,
			"go", "run", "sigs.k8s.io/controller-runtime/tools/setup-envtest@release-0.22", "use", "1.34.x", "--bin-dir", prefix, "-p", "path")
	}
	_ = os.Remove(link)
	Must(t, os.Symlink(bin, link))
	return link
}

// prepare runs a slow command, with a sign of life while it lasts, and returns
// its output.
func prepare(t T, what, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env = dir, slices.Concat(os.Environ(), []string{"GOWORK=off"}, env)
	// An interrupt, unlike a kill, lets go build remove its work folder.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 10*time.Second
	var stderr strings.Builder
	cmd.Stderr = &stderr

	done := make(chan struct{})
	defer close(done)
	go func() {
		start := time.Now()
		for wait := 2 * time.Second; ; wait = 20 * time.Second {
			select {
			case <-done:
				return
			case <-time.After(wait):
				log.Printf("%s (%s so far)", what, time.Since(start).Round(time.Second))
			}
		}
	}()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", what, err, tail(strings.Split(stderr.String(), "\n"), 40))
	}
	return strings.TrimSpace(string(out))
}

func cacheDir(t T, name string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	Must(t, err)
	dir := filepath.Join(cache, pluginName, name)
	Must(t, os.MkdirAll(dir, 0o755))
	return dir
}

// lock keeps test packages that run side by side from making the same file.
func lock(t T, path string) (unlock func()) {
	t.Helper()
	file, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	Must(t, err)
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { file.Close() }
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || t.Context().Err() != nil {
			file.Close()
			t.Fatalf("locking %s: %v", path, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
