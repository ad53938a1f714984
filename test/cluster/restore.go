package cluster

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/itemoperation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Restore is a Velero Restore, with the files that it left in the store.
type Restore struct {
	*velerov1.Restore
	files
}

const waitForNodes = "hcp-dr.github.io/wait-for-nodes"

// AsTyped has a Restore created with nothing added, so that it waits for nodes by default.
func AsTyped(r *velerov1.Restore) *velerov1.Restore {
	metav1.SetMetaDataAnnotation(&r.ObjectMeta, waitForNodes, "")
	return r
}

// Restore creates r and waits for it to end, in whatever phase.
func (v *Velero) Restore(t T, r *velerov1.Restore) *Restore {
	t.Helper()
	return v.WaitRestore(t, v.StartRestore(t, r))
}

// StartRestore syncs r's backup, creates a copy of r in Velero's namespace,
// and returns its name, which is made up if r has none. Most tests have no nodes
// to wait for, so it opts out of that, unless r says otherwise or is AsTyped.
func (v *Velero) StartRestore(t T, r *velerov1.Restore) string {
	t.Helper()
	if r.Spec.BackupName != "" {
		v.Sync(t, r.Spec.BackupName)
	}
	r = r.DeepCopy()
	r.Namespace, r.Name = v.Namespace, cmp.Or(r.Name, Name("restore"))
	switch value, given := r.Annotations[waitForNodes]; {
	case !given:
		metav1.SetMetaDataAnnotation(&r.ObjectMeta, waitForNodes, "false")
	case value == "":
		delete(r.Annotations, waitForNodes)
	}
	v.Create(t, r)
	return r.Name
}

// WaitRestore waits until the restore ends, or is in one of the given phases.
func (v *Velero) WaitRestore(t T, name string, phases ...velerov1.RestorePhase) *Restore {
	t.Helper()
	phases = append(phases, velerov1.RestorePhaseCompleted, velerov1.RestorePhasePartiallyFailed,
		velerov1.RestorePhaseFailed, velerov1.RestorePhaseFailedValidation)
	r := &velerov1.Restore{}
	v.server.await(t, func() error {
		err := v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: name}, r)
		if err == nil && !slices.Contains(phases, r.Status.Phase) {
			return fmt.Errorf("Restore %s is in phase %q", name, r.Status.Phase)
		}
		return err
	})
	return &Restore{r, files{v.Store, path.Join(v.Prefix, "restores", name, "restore-"+name)}}
}

// Expect fails t, with the restore's errors, unless it is in that phase.
func (r *Restore) Expect(t T, phase velerov1.RestorePhase) *Restore {
	t.Helper()
	if r.Status.Phase != phase {
		t.Fatalf("Restore %s is %s, want %s. %s %s\n%s", r.Name, r.Status.Phase, phase, r.Status.FailureReason, r.Status.ValidationErrors, r.explain(t))
	}
	return r
}

// Operations returns the restore's asynchronous item operations.
func (r *Restore) Operations(t T) (operations []itemoperation.RestoreOperation) {
	t.Helper()
	r.decode(t, "-itemoperations.json.gz", &operations)
	return operations
}
