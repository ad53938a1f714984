package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// VeleroOptions varies a Velero server. The zero value runs VeleroVersion with
// this project's plugin, in a new namespace and a new prefix of SharedStore.
type VeleroOptions struct {
	Version   string
	Namespace string
	Store     *Store
	// Prefix is the folder in the bucket. Servers that share one see each
	// other's backups.
	Prefix string
	// NoPlugin runs Velero without this project's plugin.
	NoPlugin bool
	// PluginDir holds plugins to run in place of this project's.
	PluginDir string
	// Features are Velero's feature flags, such as EnableCSI.
	Features []string
	// Flags and Env are added to the server's, and win over them.
	Flags, Env []string
	// Intercept sees each API request of the server and its plugins, and may
	// delay or fail it. See APIServer.Proxy.
	Intercept func(next http.Handler) http.Handler
	// Kubeconfig replaces the server's own. Requests then finds nothing.
	Kubeconfig string
}

// Velero is a real Velero server, outside the cluster that it serves. Its
// namespace holds the BackupStorageLocation "default", that location's Secret
// "cloud-credentials" (key "cloud"), and the Deployment "velero".
type Velero struct {
	*APIServer
	Store                      *Store
	Version, Namespace, Prefix string

	home      string
	binary    string
	args, env []string
	plugins   []string
	server    *process
}

// StartVelero starts a Velero server, and returns once it has reached its
// store. If t fails, the end of the server's log is printed.
func (a *APIServer) StartVelero(t T, opts VeleroOptions) *Velero {
	t.Helper()
	v := &Velero{
		APIServer: a, Store: opts.Store, home: TempDir(t),
		Version:   cmp.Or(opts.Version, VeleroVersion()),
		Namespace: cmp.Or(opts.Namespace, Name("velero")),
		Prefix:    cmp.Or(opts.Prefix, Name("test")),
	}
	if v.Store == nil {
		v.Store = SharedStore(t)
	}
	v.binary = VeleroBinary(t, v.Version)
	a.installVeleroCRDs(t, v.Version)
	v.install(t)

	if opts.Kubeconfig == "" {
		config := rest.CopyConfig(a.Config)
		if opts.Intercept != nil {
			config = a.Proxy(t, opts.Intercept)
		}
		// A user name of its own marks this server's lines in the audit log.
		config.Impersonate = rest.ImpersonationConfig{UserName: v.Namespace, Groups: []string{"system:masters"}}
		opts.Kubeconfig = WriteKubeconfig(t, config)
	}
	credentials := filepath.Join(v.home, "cloud")
	Must(t, os.WriteFile(credentials, v.Store.Credentials(), 0o600))
	v.env = environment(append([]string{
		"KUBECONFIG=" + opts.Kubeconfig, "VELERO_NAMESPACE=" + v.Namespace, "HOME=" + v.home, "TMPDIR=" + v.home,
		"AWS_SHARED_CREDENTIALS_FILE=" + credentials,
		"GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(v.home, "race"),
	}, opts.Env...)...)
	v.args = append([]string{
		"server", "--plugin-dir=" + v.linkPlugins(t, opts), "--features=" + strings.Join(opts.Features, ","),
		"--metrics-address=127.0.0.1:0", "--profiler-address=",
		"--item-operation-sync-frequency=500ms", "--backup-sync-period=3s", "--store-validation-frequency=1h",
		"--client-qps=2000", "--client-burst=4000",
	}, opts.Flags...)

	t.Cleanup(func() { v.finish(t) })
	v.Restart(t)
	return v
}

// VeleroInPods returns the Velero that CLI is about to install on a real node.
// Its server is no process of ours, so Kill, Restart and Log do not apply.
func (a *APIServer) VeleroInPods(t T, store *Store) *Velero {
	t.Helper()
	return &Velero{APIServer: a, Store: store, Version: Velero118, Namespace: "velero", home: TempDir(t), binary: VeleroBinary(t, Velero118)}
}

// install creates what "velero install" would.
func (v *Velero) install(t T) {
	t.Helper()
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: v.Namespace, Name: name} }
	// Nothing runs this Deployment, but a restore fails without it.
	deployment := idleDeployment(v.Namespace, "velero", "registry.example.com/velero/velero:v"+v.Version, map[string]string{"component": "velero", "deploy": "velero"})
	v.CreateNamespace(t, v.Namespace)
	v.Create(t, deployment,
		&corev1.Secret{ObjectMeta: named("cloud-credentials"), Data: map[string][]byte{"cloud": v.Store.Credentials()}},
		&velerov1.BackupStorageLocation{
			ObjectMeta: named("default"),
			Spec: velerov1.BackupStorageLocationSpec{
				Provider: "aws", Default: true,
				StorageType: velerov1.StorageType{ObjectStorage: &velerov1.ObjectStorageLocation{Bucket: v.Store.Bucket, Prefix: v.Prefix}},
				Credential:  &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "cloud-credentials"}, Key: "cloud"},
				Config:      map[string]string{"region": v.Store.Region, "s3Url": v.Store.URL, "s3ForcePathStyle": "true", "checksumAlgorithm": ""},
			},
			// Without this, the sync at start skips the location.
			Status: velerov1.BackupStorageLocationStatus{Phase: velerov1.BackupStorageLocationPhaseAvailable},
		})
}

func (v *Velero) linkPlugins(t T, opts VeleroOptions) string {
	t.Helper()
	var binaries []string
	switch {
	case opts.PluginDir != "":
		entries, err := os.ReadDir(opts.PluginDir)
		Must(t, err)
		for _, entry := range entries {
			binaries = append(binaries, filepath.Join(opts.PluginDir, entry.Name()))
		}
	case !opts.NoPlugin:
		binaries = []string{Plugin(t)}
	}
	dir := filepath.Join(v.home, "plugins")
	Must(t, os.Mkdir(dir, 0o700))
	// Velero empties and rewrites its copy of the location's Secret for each of its
	// controllers, so its AWS plugin may read none. That one alone gets the keys too.
	// Velero starts a plugin by the name that it gives itself, so that must be the script's.
	script := fmt.Sprintf("#!/usr/bin/env bash\nAWS_ACCESS_KEY_ID=%s AWS_SECRET_ACCESS_KEY=%s exec -a \"$0\" %q \"$@\"\n",
		v.Store.AccessKey, v.Store.SecretKey, awsPlugin.path(t))
	Must(t, os.WriteFile(filepath.Join(dir, awsPlugin.name), []byte(script), 0o700))
	for _, binary := range binaries {
		link := filepath.Join(dir, filepath.Base(binary))
		Must(t, os.Symlink(binary, link))
		v.plugins = append(v.plugins, link)
	}
	return dir
}

// Kill ends the server and its plugins with SIGKILL, as the loss of its Pod
// would. An Intercept handler may call it.
func (v *Velero) Kill() { v.server.kill() }

// Restart kills the server if it runs, and starts it again.
func (v *Velero) Restart(t T) {
	t.Helper()
	if v.server != nil {
		v.Kill()
	}
	location := &velerov1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: "default"}}
	Must(t, v.Client.Patch(t.Context(), location, client.RawPatch(types.MergePatchType, []byte(`{"status":{"lastValidationTime":null}}`))))
	cmd := exec.Command(v.binary, v.args...)
	cmd.Env = v.env
	v.server = startProcess(t, cmd, filepath.Join(v.home, "velero.log"))
	v.server.await(t, func() error {
		if err := v.Client.Get(t.Context(), client.ObjectKeyFromObject(location), location); err != nil {
			return err
		}
		if location.Status.LastValidationTime == nil {
			return errors.New("Velero has not validated its storage location")
		}
		return nil
	})
}

// PID returns the server's process ID.
func (v *Velero) PID() int { return v.server.pid }

// PluginPIDs returns the running processes of this project's plugin. Velero
// starts one for each backup, restore and poll. It needs Linux's /proc.
func (v *Velero) PluginPIDs() []int {
	var pids []int
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		line, _ := os.ReadFile(file)
		if program, _, _ := strings.Cut(string(line), "\x00"); slices.Contains(v.plugins, program) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// Log returns all that the server has printed, across restarts. Lines from
// operation polls and from finalizing appear only here.
func (v *Velero) Log() string {
	log, _ := os.ReadFile(filepath.Join(v.home, "velero.log"))
	return string(log)
}

// Command returns a command whose environment leads to this server's cluster
// and namespace, as an administrator, and to nothing else.
func (v *Velero) Command(t T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = environment("KUBECONFIG="+v.Kubeconfig, "VELERO_NAMESPACE="+v.Namespace, "HOME="+v.home)
	return cmd
}

// Run runs this project's binary as Command does, fails t unless it exits with
// code, and returns what it printed.
func (v *Velero) Run(t T, code int, args ...string) string {
	t.Helper()
	cmd := v.Command(t, Plugin(t), args...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() != code {
		t.Errorf("%s: %v, want exit code %d\n%s", strings.Join(args, " "), err, code, out)
	}
	return string(out)
}

// CLI runs the velero command, which must succeed, and returns its output.
func (v *Velero) CLI(t T, args ...string) string {
	t.Helper()
	out, err := v.Command(t, v.binary, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("velero %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// finish runs after the server has stopped.
func (v *Velero) finish(t T) {
	if v.Version == Velero114 {
		// 1.14 ignores TMPDIR for its copy of the location's Secret.
		_ = os.RemoveAll(filepath.Join("/tmp/credentials", v.Namespace))
	}
	reports, _ := filepath.Glob(filepath.Join(v.home, "race.*"))
	for _, file := range reports {
		report, _ := os.ReadFile(file)
		t.Errorf("the plugin has a data race:\n%s", report)
	}
	if !t.Failed() {
		return
	}
	lines := strings.Split(logSource.ReplaceAllString(strings.TrimSpace(v.Log()), ""), "\n")
	problems := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return routine.MatchString(line) || installed.MatchString(line) })
	t.Logf("Velero in %s, last warnings and errors:\n%s\nlast line:\n%s", v.Namespace, tail(problems, 20), tail(lines, 1))
}

var (
	logSource = regexp.MustCompile(` logSource="[^"]*"`)
	// routine matches what Velero logs when all is well.
	routine = regexp.MustCompile(`level=(info|debug)|node agent|No annotations found|scanning stdout|is deprecated|PVC is not bound`)
)
