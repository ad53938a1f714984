//go:build e2e

// Package recovery tests protect, backup, restore, move, fence and unfence as people run them:
// the real binary, against two real API servers and Velero servers, under
// Cluster API's own controllers. HyperShift's controllers, the cloud provider,
// the kubelets and the Pods of Deployments are modelled.
package recovery

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestMain(m *testing.M) { cluster.MainWith(m, cluster.APIOptions{RealClusterAPI: true}) }

// shell is where a command is typed, with no terminal.
type shell struct {
	t testing.TB
	*cluster.Velero
}

func (s shell) command(line string) *exec.Cmd {
	args := strings.Fields(line)
	if !slices.Contains(args, "--timeout") && args[0] != "verify" && args[0] != "check" {
		args = append(args, "--timeout", cluster.Timeout.String())
	}
	return s.Command(s.t, cluster.Plugin(s.t), args...)
}

// run fails the test on another exit code, or unless the output has each text.
func (s shell) run(code int, line string, texts ...string) (stdout string) {
	s.t.Helper()
	var out, errs bytes.Buffer
	cmd := s.command(line)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.t.Fatal(err)
	}
	s.t.Logf("$ %s\n%s%s", line, &errs, &out)
	if got := cmd.ProcessState.ExitCode(); got != code {
		s.t.Fatalf("%s: exit %d, want %d", line, got, code)
	}
	said := strings.Join(strings.Fields(out.String()+errs.String()), " ")
	for _, text := range texts {
		if !strings.Contains(said, text) {
			s.t.Errorf("%s does not say %q", line, text)
		}
	}
	return out.String()
}

// killAt kills a command as soon as its progress has the text.
func (s shell) killAt(line, text string) {
	s.t.Helper()
	var out bytes.Buffer
	cmd := s.command(line)
	cmd.Stdout = &out
	progress, err := cmd.StderrPipe()
	cluster.Must(s.t, err)
	cluster.Must(s.t, cmd.Start())
	var said []string
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if said = append(said, lines.Text()); strings.Contains(lines.Text(), text) {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
			s.dropLocks(line)
			return
		}
	}
	_ = cmd.Wait()
	s.t.Fatalf("%s ended before it said %q:\n%s\n%s", line, text, strings.Join(said, "\n"), &out)
}

// dropLocks spares the next command its wait for the lock of one that was killed.
func (s shell) dropLocks(line string) {
	if namespace, _, named := strings.Cut(strings.Fields(line)[1], "/"); named {
		cluster.Must(s.t, s.Client.DeleteAllOf(s.t.Context(), &coordinationv1.Lease{}, client.InNamespace(namespace)))
	}
}

// outcome spells the JSON names out again, since they are a promise.
type outcome struct {
	Name     string `json:"name"`
	Verdict  string `json:"verdict"`
	Restore  string `json:"restore"`
	Findings []struct {
		Code     string `json:"code"`
		Severity string `json:"severity"`
		Message  string `json:"message"`
	} `json:"findings"`
	Backup struct {
		Name string `json:"name"`
	} `json:"backup"`
	DNS []struct {
		Name  string `json:"name"`
		Type  string `json:"type"`
		Value string `json:"value"`
	} `json:"dns"`
	Move struct {
		MayRun          string   `json:"mayRun"`
		WayBack         []string `json:"wayBack"`
		DowntimeSeconds int      `json:"downtimeSeconds"`
	} `json:"move"`
}

// outcomes runs a command with -o json, and returns its clusters by name.
func (s shell) outcomes(code int, line string, texts ...string) map[string]outcome {
	s.t.Helper()
	var out struct {
		OK       bool      `json:"ok"`
		Clusters []outcome `json:"clusters"`
	}
	cluster.Must(s.t, json.Unmarshal([]byte(s.run(code, line+" -o json", texts...)), &out))
	if out.OK != (code == 0) {
		s.t.Errorf("%s: ok is %t", line, out.OK)
	}
	byName := map[string]outcome{}
	for _, c := range out.Clusters {
		byName[c.Name] = c
	}
	return byName
}

func (o outcome) expect(t testing.TB, verdict string, codes ...string) {
	t.Helper()
	var found []string
	for _, f := range o.Findings {
		found = append(found, f.Code)
	}
	if o.Verdict != verdict || slices.ContainsFunc(codes, func(code string) bool { return !slices.Contains(found, code) }) {
		t.Errorf("%s is %q with %v, want %q with %v", o.Name, o.Verdict, found, verdict, codes)
	}
}

// codesIn returns the codes of all findings in a command's JSON.
func codesIn(t testing.TB, output string) (codes []string) {
	t.Helper()
	var out struct {
		outcome
		Clusters []outcome `json:"clusters"`
	}
	cluster.Must(t, json.Unmarshal([]byte(output), &out))
	for _, part := range append(out.Clusters, out.outcome) {
		for _, f := range part.Findings {
			codes = append(codes, f.Code)
		}
	}
	return codes
}

// finds fails the test unless a command exits 1 with a finding of that code. It returns the JSON.
func (s shell) finds(code, line string) string {
	s.t.Helper()
	output := s.run(1, line+" -o json")
	if codes := codesIn(s.t, output); !slices.Contains(codes, code) {
		s.t.Errorf("%s finds %v, want %s", line, codes, code)
	}
	return output
}

func key(hosted *fixture.Cluster) string { return hosted.Namespace + "/" + hosted.Name }

func (s shell) restores() []velerov1.Restore {
	var list velerov1.RestoreList
	cluster.Must(s.t, s.Client.List(s.t.Context(), &list, client.InNamespace(s.Namespace)))
	return list.Items
}

func (s shell) backups() []velerov1.Backup {
	var list velerov1.BackupList
	cluster.Must(s.t, s.Client.List(s.t.Context(), &list, client.InNamespace(s.Namespace)))
	return list.Items
}

// settings returns what people and fences set on a cluster's objects.
func (s shell) settings(hosted *fixture.Cluster) map[string][]any {
	all := map[string][]any{}
	for _, obj := range hosted.Objects {
		if live := s.Live(s.t, obj); live != nil && obj.GetKind() != "Pod" {
			all[obj.GetKind()+" "+obj.GetNamespace()+"/"+obj.GetName()] = []any{live.Object["spec"], live.GetAnnotations(), live.GetLabels(), live.GetFinalizers()}
		}
	}
	return all
}

func (s shell) expectSettings(hosted *fixture.Cluster, want map[string][]any) {
	s.t.Helper()
	if diff := cmp.Diff(want, s.settings(hosted)); diff != "" {
		s.t.Errorf("%s has changed (-before +after):\n%s", key(hosted), diff)
	}
}

// expectNoFence fails the test if any of a cluster's objects shows a fence.
func (s shell) expectNoFence(hosted *fixture.Cluster) {
	s.t.Helper()
	for _, obj := range hosted.Objects {
		live := s.Live(s.t, obj)
		if live == nil {
			continue
		}
		_, marked := live.GetAnnotations()["hcp-dr.github.io/fence"]
		_, labelled := live.GetLabels()["hcp-dr.github.io/fenced"]
		_, paused := live.GetAnnotations()["cluster.x-k8s.io/paused"]
		_, pausedUntil, _ := unstructured.NestedString(live.Object, "spec", "pausedUntil")
		replicas, scaled, _ := unstructured.NestedInt64(live.Object, "spec", "replicas")
		if marked || labelled || paused || pausedUntil || scaled && replicas == 0 {
			s.t.Errorf("%s %s is fenced: %v %v", live.GetKind(), live.GetName(), live.GetAnnotations(), live.Object["spec"])
		}
	}
}

func (s shell) expectNoPods(hosted *fixture.Cluster) {
	s.t.Helper()
	var pods corev1.PodList
	cluster.Must(s.t, s.Client.List(s.t.Context(), &pods, client.InNamespace(hosted.ControlPlaneNamespace)))
	for _, pod := range pods.Items {
		s.t.Errorf("Pod %s is still there", pod.Name)
	}
}
