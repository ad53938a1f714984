package backup

import (
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestEveryPartOfAKubeVirtNodeIsKeptOrLeftOutAlike(t *testing.T) {
	for name, c := range map[string]struct {
		setting, mark, warning         string
		noSnapshots, external, leftOut bool
	}{
		"by default":              {leftOut: true},
		"with the setting":        {setting: "true", mark: hypershift.KeptWithDisk, warning: "took no CSI snapshot"},
		"with no volumes":         {setting: "true", noSnapshots: true, leftOut: true, warning: "remove snapshotVolumes: false"},
		"external infrastructure": {external: true, mark: hypershift.KeptWithoutVM},
	} {
		t.Run(name, func(t *testing.T) {
			hosted := fixture.New(fixture.Options{Platform: fixture.KubeVirt})
			if c.external {
				hosted.MoveVMsOut()
			}
			api := fakeapi.New(t, hosted.Objects...)
			backup := &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "nightly"}}
			backup.Spec.SnapshotVolumes = new(!c.noSnapshots)
			if err := api.Create(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "hypershift-oadp-plugin-config"}, Data: map[string]string{"keepKubeVirtNodes": c.setting},
			}); err != nil {
				t.Fatal(err)
			}
			run := NewRun(api.Client, backup)
			log, lines := logtest.NewNullLogger()
			for _, kind := range []string{"Machine", "KubevirtMachine", "VirtualMachine", "DataVolume", "PersistentVolumeClaim"} {
				for _, obj := range hosted.All(kind) {
					it := &Item{Unstructured: obj.DeepCopy(), ID: ordering.IDOf(obj), Log: log}
					err := run.Handle(t.Context(), it)
					_, leftOut := it.GetAnnotations()[velerov1.SkipFromBackupAnnotation]
					want := c
					if it.ID.Name == fixture.GuestDataDisk || hypershift.IsEtcdClaim(it.ID.Name) {
						want.leftOut, want.mark = false, ""
					}
					if err != nil || leftOut != want.leftOut || it.GetAnnotations()[hypershift.KeptAnnotation] != want.mark {
						t.Errorf("%s has %v, %v", it.ID, it.GetAnnotations(), err)
					}
				}
			}
			run.reportKubeVirtNodes(t.Context(), &Item{Log: log}, hypershift.Cluster{Unstructured: hosted.HostedCluster()}, !c.leftOut)
			warnings := slices.DeleteFunc(lines.AllEntries(), func(e *logrus.Entry) bool { return e.Level > logrus.WarnLevel })
			if len(warnings) != min(1, len(c.warning)) || c.warning != "" && !strings.Contains(warnings[0].Message, c.warning) {
				t.Errorf("logged %v", lines.Entries)
			}
		})
	}
}
