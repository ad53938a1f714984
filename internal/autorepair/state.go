// Package autorepair keeps Cluster API from replacing nodes that are only cut
// off from their control plane. It pauses a hosted cluster's
// MachineHealthChecks, and resumes each when its nodes are back. All state is on
// the MachineHealthChecks, so any process can finish what another began.
package autorepair

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// The kinds of Owner.
const (
	ByRestore  = "Restore"
	ByRollback = "rollback"
)

// Owner is who holds auto-repair: a Restore, or the rollback of a HostedCluster.
type Owner struct {
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

// String names the owner in a message.
func (o Owner) String() string {
	if o.Kind == "" {
		return "an unknown owner"
	}
	return o.Kind + " " + o.Namespace + "/" + o.Name
}

// State is the value of hypershift.AutoRepairAnnotation. Fields may be added,
// but none changed: backups hold it.
type State struct {
	Owner Owner `json:"owner"`
	// Since is when auto-repair was turned off, by this owner or an earlier one.
	Since time.Time `json:"since"`
	// WasPaused says that the pause is the user's own, and outlasts the hold.
	WasPaused bool `json:"wasPaused,omitempty"`
}

// Of returns the hold on a MachineHealthCheck, or nil. A damaged one has no
// owner and no time, so that it is still reported and can still be lifted.
func Of(check metav1.Object) *State {
	text, ok := check.GetAnnotations()[hypershift.AutoRepairAnnotation]
	if !ok {
		return nil
	}
	var state State
	if json.Unmarshal([]byte(text), &state) != nil {
		return &State{}
	}
	return &state
}

// Paused reports whether Cluster API leaves an object alone, whoever asked it to.
func Paused(obj metav1.Object) bool {
	_, paused := obj.GetAnnotations()[hypershift.ClusterAPIPausedAnnotation]
	return paused
}

// Place holds a MachineHealthCheck in memory, or takes over another's hold.
func Place(check metav1.Object, owner Owner, now time.Time) {
	state := State{Owner: owner, Since: now.UTC().Truncate(time.Second), WasPaused: Paused(check)}
	if old := Of(check); old != nil && Paused(check) {
		state.WasPaused = old.WasPaused
		if !old.Since.IsZero() {
			state.Since = old.Since
		}
	}
	if !Paused(check) {
		kube.Annotate(check, hypershift.ClusterAPIPausedAnnotation, "true")
	}
	text, _ := json.Marshal(state) // strings and a time always marshal
	kube.Annotate(check, hypershift.AutoRepairAnnotation, string(text))
}

// Undo takes a hold off a MachineHealthCheck in memory, and keeps a user's own
// pause. It is how to read one from a backup that was taken during a hold.
func Undo(check metav1.Object) {
	if state := Of(check); state != nil && !state.WasPaused {
		kube.Unannotate(check, hypershift.ClusterAPIPausedAnnotation)
	}
	kube.Unannotate(check, hypershift.AutoRepairAnnotation)
}

// CopyFromLive gives item, which Velero may patch over a held live object, that
// object's hold.
func CopyFromLive(item, live metav1.Object) {
	for _, key := range []string{hypershift.AutoRepairAnnotation, hypershift.ClusterAPIPausedAnnotation} {
		kube.Unannotate(item, key)
		if value, ok := live.GetAnnotations()[key]; ok {
			kube.Annotate(item, key, value)
		}
	}
}
