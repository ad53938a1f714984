//go:build e2e

// Package rehearsal tests rehearse, and check on etcd's data, as people run
// them: the real binary on the data of a real kube-apiserver and real etcd, in
// backups by the real Velero. HyperShift, the CSI driver and the node agent's
// controllers are modelled.
package rehearsal

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// TestMain is also the COMMAND of a rehearsal, so that the tests need no kubectl.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "get" {
		cluster.Main(m)
		return
	}
	body, err := get(context.Background(), os.Getenv("KUBECONFIG"), os.Args[2])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(7)
	}
	os.Stdout.Write(body)
}

func get(ctx context.Context, kubeconfig, path string) ([]byte, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	api, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	return api.RESTClient().Get().AbsPath(path).MaxRetries(0).DoRaw(ctx)
}

// getting returns the end of a command line that prints one path of the API.
func getting(t *testing.T, path string) []string {
	self, err := os.Executable()
	cluster.Must(t, err)
	return []string{"--", self, "get", path}
}

// shell is where a command is typed. It has no variables but these, and checks
// that each command leaves nothing behind.
type shell struct {
	t     *testing.T
	tmp   string
	env   []string
	stdin []byte
}

func newShell(t *testing.T, env ...string) shell {
	// The test's own folder has too long a name for a socket.
	tmp, err := os.MkdirTemp("", "shell-")
	cluster.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(tmp) })
	return shell{t: t, tmp: tmp, env: append([]string{
		"TMPDIR=" + tmp, "HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "KUBEBUILDER_ASSETS=" + cluster.KubernetesDir(t),
	}, env...)}
}

func (s shell) with(env ...string) shell {
	s.env = slices.Concat(s.env, env)
	return s
}

func (s shell) command(args ...string) *exec.Cmd {
	if args[0] == "rehearse" {
		args = slices.Concat(args[:1], []string{"--timeout=3m"}, args[1:])
	}
	cmd := exec.CommandContext(s.t.Context(), cluster.Plugin(s.t), args...)
	cmd.Env, cmd.Stdin = s.env, bytes.NewReader(s.stdin)
	return cmd
}

// run fails the test on another exit code.
func (s shell) run(code int, args ...string) (stdout, stderr string) {
	s.t.Helper()
	var out, errs bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.t.Fatal(err)
	}
	s.t.Logf("$ %s\n%.3000s%.6000s", strings.Join(args, " "), &errs, &out)
	if got := cmd.ProcessState.ExitCode(); got != code {
		s.t.Errorf("%s: exit %d, want %d", strings.Join(args, " "), got, code)
	}
	if err := s.leftovers(); err != nil {
		s.t.Error(err)
	}
	return out.String(), errs.String()
}

// says fails the test unless the output has each of the texts.
func (s shell) says(code int, args []string, texts ...string) {
	s.t.Helper()
	stdout, stderr := s.run(code, args...)
	for _, text := range texts {
		if !strings.Contains(stdout+stderr, text) {
			s.t.Errorf("%s does not say %q", strings.Join(args, " "), text)
		}
	}
}

// processes returns the /proc folders of those that run in TMPDIR. It finds
// none but on Linux.
func (s shell) processes() (found []string) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range all {
		if dir, _ := os.Readlink(process + "/cwd"); strings.HasPrefix(dir, s.tmp) {
			found = append(found, process)
		}
	}
	return found
}

func (s shell) leftovers() error {
	if files, err := os.ReadDir(s.tmp); len(files)+len(s.processes()) > 0 || err != nil {
		return fmt.Errorf("left behind: files %v, processes %v (%w)", files, s.processes(), err)
	}
	return nil
}

// record spells the JSON names out again, since they are a promise.
type record struct {
	Findings []struct{ Code string }
	Guest    struct {
		Source, SHA256, EtcdVersion, Version            string
		Revision, Nodes, Namespaces, Workloads, Secrets int
	}
	Rehearsal struct {
		Etcd, KubeAPIServer, Kubeconfig string
		Served                          map[string]int
		NotServed, Command              []string
		ExitCode                        *int
	}
}

type output struct {
	OK       bool
	Clusters []record
}

// finds fails the test unless the one cluster's findings have exactly these codes.
func (s shell) finds(code int, args []string, want ...string) record {
	s.t.Helper()
	stdout, _ := s.run(code, slices.Concat(args[:1], []string{"-o", "json"}, args[1:])...)
	var out output
	if err := json.Unmarshal([]byte(stdout), &out); err != nil || len(out.Clusters) != 1 {
		s.t.Errorf("%d clusters: %v", len(out.Clusters), err)
		return record{}
	}
	var got []string
	for _, finding := range out.Clusters[0].Findings {
		got = append(got, finding.Code)
	}
	slices.Sort(got)
	slices.Sort(want)
	if diff := cmp.Diff(want, slices.Compact(got)); diff != "" || out.OK != (code == 0) {
		s.t.Errorf("%s: ok is %v; codes (-want +got):\n%s", strings.Join(args, " "), out.OK, diff)
	}
	return out.Clusters[0]
}

func words(line string, more ...string) []string { return slices.Concat(strings.Fields(line), more) }
