// Package fence stops a hosted cluster's control plane, so that another copy
// can run or its etcd can be replaced, and makes a deletion hang rather than
// destroy. Each object records what was changed on it, in the same write, so
// any process can finish or take back what another began.
package fence

import (
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Annotation holds a Mark. It is stored in backups, so it may not change.
const Annotation = hypershift.Prefix + "fence"

const version = 1

// Purpose is the command that placed a fence.
type Purpose string

// The purposes.
const (
	Manual   Purpose = "fence"
	Move     Purpose = "move"
	Rollback Purpose = "rollback"
	// Retire is on a copy of which parts are gone. It must never start again.
	Retire Purpose = "retire"
)

// Mark is what a fence notes on each object that it changes.
type Mark struct {
	Version int       `json:"v"`
	Since   time.Time `json:"since"`
	For     Purpose   `json:"for"`
	// Was holds each changed field's earlier value, nil for an absent one.
	Was map[string]*string `json:"was,omitempty"`

	// Deleting says that the object was being deleted before the fence came.
	Deleting bool `json:"deleting,omitempty"`

	// The rest is on the HostedCluster alone.

	// Stopped is when the last Pod but etcd's was seen gone. No write reached
	// etcd after it. It is zero while the fence is being placed or lifted.
	Stopped time.Time `json:"stopped,omitzero"`
	// EtcdStopped says that etcd's Pods were seen gone too.
	EtcdStopped bool `json:"etcdStopped,omitempty"`
	// Move says how far a move has come.
	Move MoveState `json:"move,omitzero"`
}

// MoveState is what a move must know when it is run again.
type MoveState struct {
	// Target is the UID of the target's kube-system namespace, and TargetName
	// what the user called that management cluster.
	Target     string `json:"target,omitempty"`
	TargetName string `json:"targetName,omitempty"`
	// Backup names the final backup, and Stopped is the mark's when that was taken.
	Backup  string    `json:"backup,omitempty"`
	Stopped time.Time `json:"stopped,omitzero"`
	// HandedOver is set before the target's Restore is created. From then on
	// the target's copy may have served.
	HandedOver bool `json:"handedOver,omitempty"`
}

// Of returns the mark on an object, or nil. That of a HostedCluster, live or
// archived, says whether the cluster is fenced, since when and for what.
func Of(obj metav1.Object) (*Mark, error) {
	text, ok := obj.GetAnnotations()[Annotation]
	if !ok {
		return nil, nil
	}
	var m Mark
	return hypershift.Decode(text, &m, &m.Version, version, hypershift.DescribeAnnotation(obj, Annotation),
		"remove it, and check the object's pause and replicas by hand")
}

// IsFenced reports whether an object carries a mark, readable or not.
func IsFenced(obj metav1.Object) bool {
	_, ok := obj.GetAnnotations()[Annotation]
	return ok
}

// HasLabel reports whether a HostedCluster has the label that goes with its mark. The
// Schedules of the command protect leave such a cluster out: it has nothing new for the bucket.
func HasLabel(cluster metav1.Object) bool {
	_, ok := cluster.GetLabels()[hypershift.FencedLabel]
	return ok
}

// DataTime returns the moment whose data a backup holds, given its archived
// HostedCluster and when it was taken. A stopped copy's Schedules go on backing
// up the same data. Ranked by this time, such a backup never passes for newer
// than one of the copy that runs. Of two with one DataTime, prefer the earlier.
func DataTime(cluster metav1.Object, taken time.Time) time.Time {
	if m, _ := Of(cluster); m != nil && !m.Stopped.IsZero() && m.Stopped.Before(taken) {
		return m.Stopped
	}
	return taken
}

// AsItStands returns a HostedCluster, or a copy without its mark if the fence is
// broken: that mark says nothing of whether the cluster runs, or of its data.
func AsItStands(cluster *unstructured.Unstructured) *unstructured.Unstructured {
	if !isBroken(cluster) {
		return cluster
	}
	cluster = cluster.DeepCopy()
	kube.Unannotate(cluster, Annotation)
	return cluster
}

// isBroken reports whether something has unpaused a HostedCluster that a fence had stopped.
func isBroken(cluster *unstructured.Unstructured) bool {
	m, _ := Of(cluster)
	return m != nil && !m.Stopped.IsZero() && hypershift.PausedUntil(cluster) != *pausedUntil.fenced
}

// noteWriters moves Stopped on. A changed time is how a move learns that the
// writers ran again.
func (m *Mark) noteWriters() {
	m.Stopped = slices.MaxFunc([]time.Time{now(), m.Stopped.Add(time.Second)}, time.Time.Compare)
}

// Undo takes every trace of a fence off an object in memory, and puts back what
// was there. An object whose mark cannot be read is left alone, which is an error.
// Undo a fence before a hold.
func Undo(obj *unstructured.Unstructured) error {
	m, err := Of(obj)
	if err != nil {
		return err
	}
	// Even if someone has removed the mark, or no Schedule of ours would take the cluster again.
	kube.Unlabel(obj, hypershift.FencedLabel)
	if m == nil {
		return nil
	}
	if ordering.IDOf(obj).GroupResource != replicaSets { // whose mark is a copy of its Deployment's
		m.putBack(obj)
	}
	kube.Unannotate(obj, Annotation)
	return nil
}

func (m *Mark) putBack(obj *unstructured.Unstructured) {
	for _, f := range fields {
		if was, ok := m.Was[f.Name]; ok {
			f.PutBack(obj, f.fenced, was)
		}
	}
	m.Was = nil
}

// apply gives the fields their fenced values. The first value seen is the one
// to put back: a controller or an earlier run may have written the later ones.
func (m *Mark) apply(obj *unstructured.Unstructured, changes []field) {
	if m.Was == nil {
		m.Was = map[string]*string{}
	}
	for _, f := range changes {
		current := f.Get(obj)
		// A field that is absent and stays so needs no note until it appears.
		if _, noted := m.Was[f.Name]; !noted && (current != nil || f.fenced != nil) {
			m.Was[f.Name] = current
		}
		f.Set(obj, f.fenced)
	}
}

func (m *Mark) write(obj *unstructured.Unstructured) {
	m.Version = version
	text, _ := json.Marshal(m) // strings and times of our own always marshal
	kube.Annotate(obj, Annotation, string(text))
	if ordering.IDOf(obj).GroupResource == hypershift.HostedClusters {
		kube.Label(obj, hypershift.FencedLabel, "true")
	}
}
