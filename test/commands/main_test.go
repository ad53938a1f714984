//go:build e2e

// Package commands tests check and verify as people run them: the real binary,
// against real API servers, Velero servers and an S3 store. HyperShift's
// controllers are modelled, or played by the test.
package commands

import (
	"bytes"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestMain(m *testing.M) { cluster.Main(m) }

// shell is where a command is typed. It has no variables but these.
type shell struct {
	t     *testing.T
	env   []string
	stdin []byte
}

// on returns a shell that knows a kubeconfig, and nothing of Velero.
func on(t *testing.T, kubeconfig string) shell {
	return shell{t: t, env: []string{"KUBECONFIG=" + kubeconfig}}
}

func (s shell) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), cluster.Plugin(s.t), args...)
	cmd.Dir, cmd.Stdin = s.t.TempDir(), bytes.NewReader(s.stdin)
	cmd.Env = append([]string{"HOME=" + cmd.Dir, "AWS_EC2_METADATA_DISABLED=true"}, s.env...)
	return cmd
}

// run fails the test on another exit code, and returns both output streams.
func (s shell) run(code int, args ...string) (stdout, stderr string) {
	s.t.Helper()
	var out, errs bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.t.Fatal(err)
	}
	if got := cmd.ProcessState.ExitCode(); got != code {
		s.t.Fatalf("%s: exit %d, want %d\n%s%s", strings.Join(args, " "), got, code, &out, &errs)
	}
	if all := out.String() + errs.String(); strings.Contains(all, "X-Amz-") || strings.Contains(all, "\x1b") {
		s.t.Errorf("%s printed a signed URL or a control code:\n%q", strings.Join(args, " "), all)
	}
	return out.String(), errs.String()
}

// says fails the test unless the output has each of the texts.
func (s shell) says(code int, args []string, texts ...string) {
	s.t.Helper()
	stdout, stderr := s.run(code, args...)
	s.t.Logf("$ %s\n%s%s", strings.Join(args, " "), stderr, stdout)
	for _, text := range texts {
		if !strings.Contains(stdout+stderr, text) {
			s.t.Errorf("%s does not say %q", strings.Join(args, " "), text)
		}
	}
}

func words(line string) []string { return slices.Clip(strings.Fields(line)) }

// output spells the JSON names out again, since they are a promise.
type output struct {
	OK       bool      `json:"ok"`
	Findings []finding `json:"findings"`
	Clusters []struct {
		Name     string    `json:"name"`
		Verdict  string    `json:"verdict"`
		Live     bool      `json:"live"`
		Findings []finding `json:"findings"`
		Backup   struct {
			Name string `json:"name"`
		} `json:"backup"`
	} `json:"clusters"`
	Fixes []struct {
		Object  string `json:"object"`
		Applied bool   `json:"applied"`
	} `json:"fixes"`
}

type finding struct {
	Code     string `json:"code"`
	Severity string `json:"severity"`
	Object   string `json:"object"`
	Message  string `json:"message"`
	Remedy   string `json:"remedy"`
}

// finds fails the test unless the findings have exactly these codes.
func (s shell) finds(code int, args []string, want ...string) output {
	s.t.Helper()
	stdout, _ := s.run(code, append(args, "-o", "json")...)
	var out output
	cluster.Must(s.t, json.Unmarshal([]byte(stdout), &out))
	all := slices.Clone(out.Findings)
	for _, c := range out.Clusters {
		all = append(all, c.Findings...)
	}
	var got []string
	for _, f := range all {
		got = append(got, f.Code)
		if f.Severity == "" || f.Object == "" || f.Message == "" || f.Remedy == "" {
			s.t.Errorf("incomplete finding %+v", f)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if diff := cmp.Diff(want, slices.Compact(got)); diff != "" || out.OK != (code == 0) {
		s.t.Fatalf("%s: codes (-want +got):\n%s\n%s", strings.Join(args, " "), diff, stdout)
	}
	return out
}

func create(t *testing.T, api *cluster.APIServer, options fixture.Options) *fixture.Cluster {
	t.Helper()
	if options.Namespace == "" {
		options.Namespace = cluster.Name("clusters")
	}
	hosted := fixture.New(options)
	cluster.Must(t, hosted.Apply(t.Context(), api.Client))
	return hosted
}

func key(hosted *fixture.Cluster) string { return hosted.Namespace + "/" + hosted.Name }

// backUpWithSnapshot takes a real backup, then plays HyperShift's HCPEtcdBackup
// controller: it stores the snapshot and records it. It returns its key too.
func backUpWithSnapshot(t *testing.T, v *cluster.Velero, hosted *fixture.Cluster, snapshot []byte) (*cluster.Backup, string) {
	t.Helper()
	backup := v.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	stored := backup.Folder() + "etcd-backup/" + hosted.ControlPlaneNamespace + "/1.db"
	v.Store.Put(t, stored, snapshot)
	backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		if annotations := obj.GetAnnotations(); obj.GetKind() == "HostedCluster" && obj.GetName() == hosted.Name {
			annotations["hcp-dr.github.io/backup"] = strings.Replace(annotations["hcp-dr.github.io/backup"],
				`"etcdMethod":"none"`, `"etcdMethod":"etcdSnapshot","snapshotURL":"s3://`+v.Store.Bucket+"/"+stored+`"`, 1)
			obj.SetAnnotations(annotations)
		}
		return true
	})
	return backup, stored
}

// writesNothing fails the test if the binary asks, while action runs, to change
// anything of a hosted cluster. Other tests share the server.
func writesNothing(t *testing.T, api *cluster.APIServer, hosted *fixture.Cluster, action func()) {
	t.Helper()
	start := time.Now()
	action()
	requests := api.AllRequests(t).Since(start).ByPlugin().Where(func(r cluster.Request) bool {
		return strings.HasPrefix(r.Namespace, hosted.Namespace) || strings.HasPrefix(r.Name, hosted.Namespace)
	})
	if writes := requests.Writes(); len(requests) == 0 || len(writes) > 0 {
		t.Errorf("of %d requests, these wrote: %+v", len(requests), writes)
	}
}
