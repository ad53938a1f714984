//go:build e2e && linux

package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/node"
)

// readmeCommands returns the lines of the README's first block of commands.
func readmeCommands(t *testing.T) []string {
	readme, err := os.ReadFile(filepath.Join(cluster.Root(t), "README.md"))
	cluster.Must(t, err)
	_, rest, _ := strings.Cut(string(readme), "```sh\n")
	block, _, _ := strings.Cut(strings.ReplaceAll(rest, "\\\n", ""), "```")
	return slices.DeleteFunc(strings.Split(block, "\n"), func(line string) bool { return line == "" })
}

// shell runs a line as a user would, and answers its question with yes.
func (p plane) shell(line string) string { return p.startShell(line)() }

// startShell is shell for a line that is awaited later.
func (p plane) startShell(line string) (await func() string) {
	p.t.Helper()
	command, _, _ := strings.Cut(line, " #")
	if strings.HasPrefix(command, "hcpdr restore") {
		command += " --yes --timeout " + (3 * cluster.Timeout).String() // there is no terminal to ask on
	}
	cmd := p.n.Command(p.t, "/bin/sh", "-c", command)
	cmd.Env = append(cmd.Env, "PATH="+p.n.PathWithPrograms(p.t))
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	cluster.Must(p.t, cmd.Start())
	return func() string {
		err := cmd.Wait()
		p.t.Logf("$ %s\n%s", command, &out)
		cluster.Must(p.t, err)
		return out.String()
	}
}

// uploadedBytes sums what the data mover has uploaded for a backup.
func (p plane) uploadedBytes(backup string) (uploads int, bytes int64) {
	var list velerov2alpha1.DataUploadList
	cluster.Must(p.t, p.n.Client.List(p.t.Context(), &list, client.MatchingLabels{velerov1.BackupNameLabel: backup}))
	for _, upload := range list.Items {
		bytes += upload.Status.Progress.BytesDone
	}
	return len(list.Items), bytes
}

// Package node has run `velero install`, and `velero plugin add` of the image that
// we ship. Cluster API is real. HyperShift, the cloud and its nodes are modelled.
func TestShippedPath(t *testing.T) {
	t.Parallel()
	p := newPlane(t, fixture.Options{Namespace: "clusters", Name: "prod"}, true)
	nodes := cloud.New(t, p.Cluster)
	p.Start(t)
	guest.Populate(t, p.Guest(t), p.Cluster)
	cluster.Must(t, node.Heartbeat(t.Context(), p.Guest(t)))
	p.write("backed up")
	commands := readmeCommands(t)
	if len(commands) != 3 {
		t.Fatalf("the README opens with %q, and not with a backup, a rehearsal and a restore", commands)
	}

	p.shell(commands[0])
	backup := p.n.WaitBackup(t, "prod").Expect(t, velerov1.BackupPhaseCompleted)
	if uploads, _ := p.uploadedBytes("prod"); uploads > 0 || !strings.Contains(backup.Log(t), "directSnapshot") {
		t.Errorf("the backup has %d DataUploads beside etcd's snapshot, or its log does not name the method", uploads)
	}
	if rehearsed := p.shell(commands[1]); !strings.Contains(rehearsed, p.All("Machine")[0].GetName()) {
		t.Error("the rehearsal does not list the guest's nodes")
	}

	seen := p.write("lost")
	p.Lose(t)
	manager := nodes.Manage(t, p.n.APIServer, p.OperatorOptions())
	restored := p.startShell(commands[2])
	// Cluster API calls the nodes Ready, and so does the restored etcd. Their kubelets are yet to come.
	cluster.Eventually(t, func() error {
		time.Sleep(2 * time.Second)
		if out, _ := p.n.Command(t, cluster.Plugin(t), "verify", p.name(), "-o", "json").Output(); !strings.Contains(string(out), "has not renewed its Lease") {
			return fmt.Errorf("verify says %s", out)
		}
		return nil
	})
	cluster.Must(t, node.Heartbeat(t.Context(), p.Guest(t)))
	reported := time.Now()
	p.StartKubelets(t)
	restored()
	// A figure to read, not an assertion: a busy machine may take any time.
	t.Logf("healthy %.1f s after the last node's report; the target is 20 s", time.Since(reported).Seconds())

	var secret corev1.Secret
	cluster.Must(t, p.Guest(t).Get(t.Context(), client.ObjectKey{Namespace: guest.Namespace, Name: guest.Secret}, &secret))
	if got := string(secret.Data["password"]); got != guest.Password {
		t.Errorf("the guest's Secret holds %q", got)
	}
	p.wantBack("backed up", seen)
	manager.AwaitNodes(t)
	nodes.ExpectUntouched(t)
}
