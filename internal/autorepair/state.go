// Package autorepair keeps Cluster API from replacing nodes that are only cut
// off from their control plane. It pauses a hosted cluster's
// MachineHealthChecks, and resumes each when its nodes are back. All state is on
// the MachineHealthChecks, so any process can finish what another began.
package autorepair

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pause"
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
	// Damaged says why the mark cannot be read, so that nobody knows whose the pause is.
	Damaged error `json:"-"`
}

// pausedByHold is what a hold writes to pause.ClusterAPI.
var pausedByHold = new("true")

// Of returns the hold on a MachineHealthCheck, or nil. A damaged one has no
// owner and no time, so that it is still reported and a person can lift it.
func Of(check *unstructured.Unstructured) *State {
	text, ok := check.GetAnnotations()[hypershift.AutoRepairAnnotation]
	if !ok {
		return nil
	}
	var state State
	if err := json.Unmarshal([]byte(text), &state); err != nil {
		return &State{Damaged: fmt.Errorf("the annotation %s on MachineHealthCheck %s/%s is damaged (%w)",
			hypershift.AutoRepairAnnotation, check.GetNamespace(), check.GetName(), err)}
	}
	// A pause that someone has written over ours is theirs.
	state.WasPaused = state.WasPaused || Paused(check) && !pause.ClusterAPI.Reads(check, pausedByHold)
	return &state
}

// Paused reports whether Cluster API leaves an object alone, whoever asked it to.
func Paused(obj *unstructured.Unstructured) bool { return pause.ClusterAPI.Get(obj) != nil }

// Place holds a MachineHealthCheck in memory, or takes over another's hold.
func Place(check *unstructured.Unstructured, owner Owner, now time.Time) {
	state := State{Owner: owner, Since: now.UTC().Truncate(time.Second), WasPaused: Paused(check)}
	if old := Of(check); !Paused(check) {
		pause.ClusterAPI.Set(check, pausedByHold)
	} else if old != nil {
		state.WasPaused, state.Since = old.WasPaused, cmp.Or(old.Since, state.Since)
	}
	text, _ := json.Marshal(state) // strings and a time always marshal
	kube.Annotate(check, hypershift.AutoRepairAnnotation, string(text))
}

// Undo takes a hold off a MachineHealthCheck in memory, and keeps a user's own
// pause. It is how to read one from a backup that was taken during a hold.
func Undo(check *unstructured.Unstructured) {
	if state := Of(check); state != nil && !state.WasPaused {
		pause.ClusterAPI.PutBack(check, pausedByHold, nil)
	}
	kube.Unannotate(check, hypershift.AutoRepairAnnotation)
}

// CopyFromLive gives item, which Velero may patch over a held live object, that
// object's hold.
func CopyFromLive(item, live *unstructured.Unstructured) {
	for _, field := range []pause.Field{pause.ClusterAPI, pause.Annotation(hypershift.AutoRepairAnnotation)} {
		field.Set(item, field.Get(live))
	}
}
