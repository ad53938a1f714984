package cluster

import (
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// RunSchedule makes a Schedule fall due now, and waits for the Backup that Velero makes of it.
func (v *Velero) RunSchedule(t T, name string) *Backup {
	t.Helper()
	// Backups are named by the second, and Velero starts none while another of the Schedule runs.
	var earlier []string
	for _, b := range v.backupsOf(t, name) {
		earlier = append(earlier, v.WaitBackup(t, b.Name).Name)
	}
	// Velero looks at a Schedule once a minute, and when its spec changes. It sets skipImmediately again.
	const due = `{"spec": {"skipImmediately": null}, "status": {"lastBackup": "2020-01-01T00:00:00Z"}}`
	schedule := &velerov1.Schedule{ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: name}}
	Must(t, v.Client.Patch(t.Context(), schedule, client.RawPatch(types.MergePatchType, []byte(due))))
	var made []velerov1.Backup
	Eventually(t, func() error {
		made = slices.DeleteFunc(v.backupsOf(t, name), func(b velerov1.Backup) bool { return slices.Contains(earlier, b.Name) })
		if len(made) == 0 {
			return fmt.Errorf("Schedule %s has made no Backup", name)
		}
		return nil
	})
	return v.WaitBackup(t, made[0].Name)
}

func (v *Velero) backupsOf(t T, schedule string) []velerov1.Backup {
	t.Helper()
	var list velerov1.BackupList
	Must(t, v.Client.List(t.Context(), &list, client.InNamespace(v.Namespace),
		client.MatchingLabels{velerov1.ScheduleNameLabel: schedule}))
	return list.Items
}
