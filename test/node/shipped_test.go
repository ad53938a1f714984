//go:build e2e && linux

package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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
	if strings.HasPrefix(command, "hcpdr restore") || strings.HasPrefix(command, "hcpdr protect") {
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
	commands := readmeCommands(t)
	if len(commands) != 3 || !strings.HasPrefix(commands[0], "hcpdr protect --all ") {
		t.Fatalf("the README opens with %q, and not with protect, status and restore", commands)
	}
	// Other tests' clusters are on this node too, so a label stands for --all. And the Schedule
	// must not fall due by itself, between the last write and the loss.
	const protect = "hcpdr protect -l path=shipped --every 7d --keep 30d"
	labels := map[string]string{"path": "shipped"}
	first := newPlane(t, fixture.Options{
		Name: "first", Labels: labels, Platform: fixture.None, Pools: []fixture.Pool{}, EtcdMembers: 1,
	}, false)
	first.Start(t)
	first.shell(protect)

	p := newPlane(t, fixture.Options{Namespace: "clusters", Name: "prod", Labels: labels}, true)
	nodes := cloud.New(t, p.Cluster)
	p.Start(t)
	guest.Populate(t, p.Guest(t), p.Cluster)
	cluster.Must(t, node.Heartbeat(t.Context(), p.Guest(t)))
	p.write("backed up")
	var schedules velerov1.ScheduleList
	cluster.Must(t, p.n.Client.List(t.Context(), &schedules))
	backup := p.n.RunSchedule(t, schedules.Items[0].Name).Expect(t, velerov1.BackupPhaseCompleted)
	if uploads, _ := p.uploadedBytes(backup.Name); uploads > 0 || !strings.Contains(backup.Log(t), "directSnapshot") {
		t.Errorf("the backup has %d DataUploads beside etcd's snapshot, or its log does not name the method", uploads)
	}

	// It exits with 1 if another test's cluster has no backup.
	status, _, _ := strings.Cut(commands[1], " #")
	fleet := p.shell(status + " || [ $? = 1 ]")
	for _, name := range []string{first.name(), p.name()} {
		if !regexp.MustCompile(`(?m)^` + name + ` .*  protected$`).MatchString(fleet) {
			t.Errorf("status does not show %s as protected", name)
		}
	}
	if !strings.Contains(p.shell("hcpdr status "+p.name()), backup.Name) {
		t.Error("the cluster's status does not show its backup")
	}
	if !strings.Contains(p.shell("hcpdr rehearse "+p.name()+" -- kubectl get nodes"), p.All("Machine")[0].GetName()) {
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
	if said := restored(); !strings.Contains(said, backup.Name) || strings.Contains(said, "NotProtected") {
		t.Error("the restore is not of the Schedule's backup, or misses that the Schedule still covers the cluster")
	}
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
