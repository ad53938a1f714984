// Package hold keeps controllers off a hosted cluster while it is restored, and
// lets them back. All of its state is on the held objects, so any process can
// finish what another began.
package hold

import (
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const (
	version = 1
	// restoreStatusAnnotation makes Velero 1.16 and later write an object's
	// status straight after creating it.
	restoreStatusAnnotation = "velero.io/restore-status"
)

// Owner is the Restore that placed a hold.
type Owner struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// Hold is the value of the hold annotation.
type Hold struct {
	Version int       `json:"v"`
	Restore Owner     `json:"restore"`
	Since   time.Time `json:"since"`
	// Set is what the hold wrote to the object's pause field, and Previous what
	// stood there. A field that no longer reads Set was changed by someone else.
	Set      string  `json:"set"`
	Previous *string `json:"previous,omitempty"`
	// Status is a NodePool's status in the backup.
	Status json.RawMessage `json:"status,omitempty"`
	// AskedForStatus says that the restore-status annotation is ours.
	AskedForStatus bool `json:"askedForStatus,omitempty"`
	// HashInputs must exist before a HostedCluster is released.
	HashInputs []hypershift.Input `json:"hashInputs,omitempty"`
}

// Options describe a hold to place.
type Options struct {
	Restore      Owner
	ControlPlane string
	Now          time.Time
	Length       time.Duration
	Status       json.RawMessage
	HashInputs   []hypershift.Input
}

// Of returns the hold on an object, or nil.
func Of(obj metav1.Object) (*Hold, error) {
	text, ok := obj.GetAnnotations()[hypershift.HoldAnnotation]
	if !ok {
		return nil, nil
	}
	var h Hold
	if err := json.Unmarshal([]byte(text), &h); err != nil {
		return nil, fmt.Errorf("the annotation %s on %s/%s is damaged (%w); remove it and the label %s, and check the object's pause by hand",
			hypershift.HoldAnnotation, obj.GetNamespace(), obj.GetName(), err, hypershift.HeldLabel)
	}
	if h.Version > version {
		return nil, fmt.Errorf("the hold on %s/%s has format %d, and this plugin reads up to %d; upgrade the plugin",
			obj.GetNamespace(), obj.GetName(), h.Version, version)
	}
	return &h, nil
}

// IsHeld reports whether an object carries a hold or a shield.
func IsHeld(obj metav1.Object) bool {
	annotations := obj.GetAnnotations()
	_, held := annotations[hypershift.HoldAnnotation]
	_, shielded := annotations[hypershift.ShieldAnnotation]
	return held || shielded
}

// Place holds an object in memory, or for a Secret shields it. On an object
// that is held already it renews the hold, unless a person has changed the
// pause since: that change stands.
func Place(obj *unstructured.Unstructured, options Options) {
	old, _ := Of(obj)
	field := pauseOf(obj)
	overruled := old != nil && !field.reads(obj, old.Set)
	Undo(obj)

	h := Hold{Version: version, Restore: options.Restore, Since: options.Now.UTC(), Status: options.Status, HashInputs: options.HashInputs}
	if overruled && !field.renewable {
		h.Set, h.Previous = old.Set, old.Previous
	} else {
		h.Previous = field.get(obj)
		h.Set = field.value(h.Previous, options.Now.Add(options.Length))
		field.set(obj, &h.Set)
	}
	if _, users := obj.GetAnnotations()[restoreStatusAnnotation]; len(h.Status) > 0 && !users {
		h.AskedForStatus = true
		kube.Annotate(obj, restoreStatusAnnotation, "true")
	}
	text, _ := json.Marshal(h) // Status came from json.Marshal
	kube.Annotate(obj, hypershift.HoldAnnotation, string(text))
	kube.Label(obj, hypershift.HeldLabel, options.ControlPlane)
}

// Undo takes every trace of a hold or shield off an object in memory, and puts
// the user's values back. It is how to read an object from a backup taken in
// mid-restore. Where the hold cannot be read, the pause stays as it is.
func Undo(obj *unstructured.Unstructured) {
	if !IsHeld(obj) {
		return
	}
	h, _ := Of(obj)
	switch field := pauseOf(obj); {
	case ordering.IDOf(obj).GroupResource == hypershift.Secrets:
		field.set(obj, nil)
	case h != nil && field.reads(obj, h.Set):
		field.set(obj, h.Previous)
	}
	if h != nil && h.AskedForStatus {
		kube.Unannotate(obj, restoreStatusAnnotation)
	}
	kube.Unannotate(obj, hypershift.HoldAnnotation)
	kube.Unlabel(obj, hypershift.HeldLabel)
}

// CopyFromLive makes item, which Velero may patch over a held live object, keep that
// object's hold and pause.
func CopyFromLive(item, live *unstructured.Unstructured) {
	field := pauseOf(item)
	field.set(item, field.get(live))
	for _, key := range []string{hypershift.HoldAnnotation, restoreStatusAnnotation} {
		if value, ok := live.GetAnnotations()[key]; ok {
			kube.Annotate(item, key, value)
		}
	}
	kube.Label(item, hypershift.HeldLabel, live.GetLabels()[hypershift.HeldLabel])
}
