package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/framework"
	biaframework "github.com/vmware-tanzu/velero/pkg/plugin/framework/backupitemaction/v2"
	"github.com/vmware-tanzu/velero/pkg/plugin/framework/common"
	riaframework "github.com/vmware-tanzu/velero/pkg/plugin/framework/restoreitemaction/v2"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	biav2 "github.com/vmware-tanzu/velero/pkg/plugin/velero/backupitemaction/v2"
	riav2 "github.com/vmware-tanzu/velero/pkg/plugin/velero/restoreitemaction/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const actionName = "hcp-dr.github.io/hypershift"

func dispense[T any](t *testing.T, client goplugin.ClientProtocol, kind common.PluginKind) T {
	t.Helper()
	raw, err := client.Dispense(kind.String())
	if err != nil {
		t.Fatal(err)
	}
	if dispenser, ok := raw.(common.ClientDispenser); ok {
		raw = dispenser.ClientFor(actionName)
	}
	return raw.(T)
}

// The binary runs here with no API server, so it can only pass items through.
func TestBinaryOverGRPC(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "plugin")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if out, err := exec.CommandContext(t.Context(), binary).Output(); err != nil || !strings.Contains(string(out), "Usage:") {
		t.Errorf("run by a person, it printed %q: %v", out, err)
	}

	cmd := exec.Command(binary, "--log-level", "info", "--a-flag-of-the-future=1")
	cmd.Env = []string{"HOME=" + t.TempDir(), "TMPDIR=" + os.TempDir()}
	log := common.ClientLogger(logrus.New())
	process := goplugin.NewClient(&goplugin.ClientConfig{
		Cmd: cmd, SkipHostEnv: true, HandshakeConfig: framework.Handshake(), Logger: hclog.NewNullLogger(),
		AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		Plugins: goplugin.PluginSet{
			common.PluginKindPluginLister.String():        &framework.PluginListerPlugin{},
			common.PluginKindBackupItemActionV2.String():  biaframework.NewBackupItemActionPlugin(log),
			common.PluginKindRestoreItemActionV2.String(): riaframework.NewRestoreItemActionPlugin(log),
		},
	})
	defer process.Kill()
	client, err := process.Client()
	if err != nil {
		t.Fatal(err)
	}

	plugins, err := dispense[framework.PluginLister](t, client, common.PluginKindPluginLister).ListPlugins()
	var served []string
	for _, p := range plugins {
		served = append(served, p.Kind.String()+" "+p.Name)
	}
	slices.Sort(served)
	want := []string{"BackupItemActionV2 " + actionName, "BackupItemActionV2 " + actionName + "-etcd-pods", "DeleteItemAction " + actionName, "RestoreItemActionV2 " + actionName}
	if diff := cmp.Diff(want, served); err != nil || diff != "" {
		t.Errorf("%v; actions (-want +got):\n%s", err, diff)
	}

	// JSON makes six bytes of each "<", so this one is far past gRPC's usual limit.
	item := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"namespace": "shop", "name": "page"},
		"data": map[string]any{"html": strings.Repeat("<", 1<<20)},
	}}
	restore := dispense[riav2.RestoreItemAction](t, client, common.PluginKindRestoreItemActionV2)
	out, err := restore.Execute(&velero.RestoreItemActionExecuteInput{Item: item, ItemFromBackup: item, Restore: &velerov1.Restore{}})
	if err != nil || out.SkipRestore || !cmp.Equal(item.Object, out.UpdatedItem.UnstructuredContent()) {
		t.Errorf("an application's ConfigMap did not pass through: %v", err)
	}

	item.Object["data"] = nil
	item.SetKind("PersistentVolumeClaim")
	backup := dispense[biav2.BackupItemAction](t, client, common.PluginKindBackupItemActionV2)
	if got, additional, _, _, err := backup.Execute(item, &velerov1.Backup{}); err != nil || len(additional) > 0 || !cmp.Equal(item.Object, got.UnstructuredContent()) {
		t.Errorf("an application's claim came out as %v: %v", got, err)
	}

	item.SetAPIVersion("hypershift.openshift.io/v1beta1")
	item.SetKind("HostedCluster")
	_, err = restore.Execute(&velero.RestoreItemActionExecuteInput{Item: item, ItemFromBackup: item, Restore: &velerov1.Restore{}})
	if err == nil || !strings.Contains(err.Error(), "finding the API server") {
		t.Errorf("a HostedCluster that cannot be held gave %v", err)
	}
}
