package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestRehearseBeforeChoosesAnEarlierBackup(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	api, now := fakeapi.New(t, hosted.Objects...), time.Now()
	bucket := catalogtest.Start(t, api.Client)
	for name, age := range map[string]time.Duration{"new": time.Hour, "old": 5 * time.Hour} {
		bucket.Add(&velerov1.Backup{
			ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: name},
			Spec:       velerov1.BackupSpec{IncludedNamespaces: hosted.Namespaces(), StorageLocation: "default"},
			Status:     velerov1.BackupStatus{Phase: "Completed", StartTimestamp: &metav1.Time{Time: now.Add(-age)}},
		}, hosted.Objects...)
	}
	for _, test := range []struct {
		arg  string
		ago  time.Duration
		want string
	}{
		{"clusters/hosted", time.Minute, "backup new"},
		{"clusters/hosted", 2 * time.Hour, "backup old"},
		{"clusters/hosted", 6 * time.Hour, "give a later --before"},
		{"old", time.Minute, "chooses among a cluster's backups"},
	} {
		c, cmd := &rehearseCommand{before: now.Add(-test.ago)}, &cobra.Command{}
		c.client, c.velero.Client, c.velero.StallTimeout = api.Client, bucket, time.Minute
		cmd.SetContext(t.Context())
		source, _, err := c.findBackup(cmd, test.arg)
		got := fmt.Sprint(err)
		if err == nil {
			got = "backup " + source.Name()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s, before %s ago: %s", test.arg, test.ago, got)
		}
	}
}
