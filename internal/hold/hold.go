// Package hold keeps controllers off a hosted cluster while it is restored, and
// lets them back. All of its state is on the held objects, so any process can
// finish what another began.
package hold

import (
	"encoding/json"
	"path"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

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

// Hold is the value of the hold annotation.
type Hold struct {
	Version int       `json:"v"`
	Restore Owner     `json:"restore"`
	Since   time.Time `json:"since"`
	// Set is what the hold wrote to the object's pause field, and Previous what
	// stood there. A field that no longer reads Set was changed by someone else.
	Set      string  `json:"set"`
	Previous *string `json:"previous,omitempty"`
	// Status is what StatusOf keeps of the object's status in the backup.
	Status json.RawMessage `json:"status,omitempty"`
	// AskedForStatus says that the restore-status annotation is ours.
	AskedForStatus bool `json:"askedForStatus,omitempty"`
	// OwnerHeld says that the same restore had held the object's HostedCluster or
	// NodePool. It is the only trace of that hold once it is overwritten.
	OwnerHeld bool `json:"ownerHeld,omitempty"`
	// Lapsed says that an earlier restore's hold was over when this one renewed it.
	Lapsed bool `json:"lapsed,omitempty"`

	// Record and Digests are a HostedCluster's, from its backup. A hold by an
	// earlier release has HashInputs in their place.
	Record     *hypershift.Record `json:"record,omitempty"`
	Digests    Digests            `json:"digests,omitempty"`
	HashInputs []hypershift.Input `json:"hashInputs,omitempty"`
	// Empty, in a hold by an earlier release, names the PVCs of its etcd that came
	// back without their files.
	Empty []string `json:"empty,omitempty"`

	// Releasing is when the release began, and Lost the holds that had ended too
	// soon by then. Only the object that is released last gets them.
	Releasing time.Time `json:"releasing,omitzero"`
	Lost      []string  `json:"lost,omitempty"`
}

// Backup returns what the backup recorded of a held HostedCluster, or nil.
func (h Hold) Backup() *hypershift.Record {
	if h.Record == nil && len(h.HashInputs) > 0 {
		return &hypershift.Record{HashInputs: h.HashInputs}
	}
	return h.Record
}

// Digests maps "<resource>/<namespace>/<name>" to the digest of that Secret's or
// ConfigMap's data in the backup, or to "" for an object that need only be there.
type Digests map[string]string

// Add notes one object.
func (d Digests) Add(id ordering.ID, digest string) {
	d[path.Join(id.GroupResource.String(), id.Namespace, id.Name)] = digest
}

// ByID returns the digests by object.
func (d Digests) ByID() map[ordering.ID]string {
	byID := map[ordering.ID]string{}
	for key, digest := range d {
		if parts := strings.Split(key, "/"); len(parts) == 3 {
			byID[ordering.NewID(schema.ParseGroupResource(parts[0]), parts[1], parts[2])] = digest
		}
	}
	return byID
}

// Options describe a hold to place.
type Options struct {
	Restore      Owner
	ControlPlane string
	Now          time.Time
	// Length is zero for a hold that lasts until it is lifted.
	Length    time.Duration
	Status    json.RawMessage
	OwnerHeld bool
	Record    *hypershift.Record
	Digests   Digests
}

// never is the end of a hold that does not lapse. A pause of "true" could not be
// told from a person's, set during the hold or left when its annotation is lost.
var never = time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC)

func (o Options) end() time.Time {
	if o.Length == 0 {
		return never
	}
	return o.Now.Add(o.Length)
}

// Of returns the hold on an object, or nil.
func Of(obj metav1.Object) (*Hold, error) {
	text, ok := obj.GetAnnotations()[hypershift.HoldAnnotation]
	if !ok {
		return nil, nil
	}
	var h Hold
	return hypershift.Decode(text, &h, &h.Version, version, hypershift.DescribeAnnotation(obj, hypershift.HoldAnnotation),
		"remove it, and the object is still released")
}

// IsHeld reports whether an object carries any mark of a hold or a shield.
func IsHeld(obj metav1.Object) bool {
	annotations := obj.GetAnnotations()
	_, held := annotations[hypershift.HoldAnnotation]
	_, shielded := annotations[hypershift.ShieldAnnotation]
	_, labelled := obj.GetLabels()[hypershift.HeldLabel]
	return held || shielded || labelled
}

// Place holds an object in memory, or for a Secret shields it. On an object
// that is held already it renews the hold, unless a person has changed the
// pause since: that change stands.
func Place(obj *unstructured.Unstructured, options Options) {
	old, _ := Of(obj)
	field := pauseOf(obj)
	overruled := old != nil && !field.Reads(obj, &old.Set)
	resource := ordering.IDOf(obj).GroupResource
	h := Hold{
		Version: version, Restore: options.Restore, Since: options.Now.UTC(),
		Status: options.Status, OwnerHeld: options.OwnerHeld, Record: options.Record, Digests: options.Digests,
	}
	if old != nil && isClusterOrPool(resource) {
		h.Lapsed = old.Lapsed || !InEffect(obj, options.Now)
	}
	Undo(obj)
	if overruled && !field.renewable {
		h.Set, h.Previous = old.Set, old.Previous
	} else {
		h.Previous = field.Get(obj)
		h.Set = field.value(h.Previous, options.end())
		field.Set(obj, &h.Set)
	}
	if _, users := obj.GetAnnotations()[restoreStatusAnnotation]; resource == hypershift.NodePools &&
		len(h.Status) > 0 && !users {
		h.AskedForStatus = true
		kube.Annotate(obj, restoreStatusAnnotation, "true")
	}
	h.writeTo(obj)
	kube.Label(obj, hypershift.HeldLabel, options.ControlPlane)
}

func (h Hold) writeTo(obj *unstructured.Unstructured) {
	text, _ := json.Marshal(h) // Status came from json.Marshal
	kube.Annotate(obj, hypershift.HoldAnnotation, string(text))
}

// MarkReleasing notes, on an object that the given restore still holds, that
// the release has begun.
func MarkReleasing(obj *unstructured.Unstructured, restore Owner, now time.Time, lost []string) {
	if h, _ := Of(obj); h != nil && h.Restore == restore {
		h.Releasing, h.Lost = now.UTC(), lost[:min(len(lost), 20)]
		h.writeTo(obj)
	}
}

// Undo takes every trace of a hold or shield off an object in memory, and puts
// the user's values back. It is how to read an object from a backup taken in
// mid-restore.
func Undo(obj *unstructured.Unstructured) {
	if IsHeld(obj) {
		Lift(obj)
	}
}

// Lift is Undo for an object that is known to be held, whatever marks it has
// lost. Without its annotation, any pause that a hold could have set is taken
// for ours. Where the annotation cannot be read, the pause stays as it is.
func Lift(obj *unstructured.Unstructured) {
	h, unreadable := Of(obj)
	switch field := pauseOf(obj); {
	case ordering.IDOf(obj).GroupResource == hypershift.Secrets:
		field.Set(obj, nil)
	case h != nil:
		field.PutBack(obj, &h.Set, h.Previous)
	case unreadable == nil && hypershift.PausedUntil(obj) != "true":
		field.Set(obj, nil)
		kube.Unannotate(obj, restoreStatusAnnotation)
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
	field.Set(item, field.Get(live))
	for _, key := range []string{hypershift.HoldAnnotation, restoreStatusAnnotation} {
		if value, ok := live.GetAnnotations()[key]; ok {
			kube.Annotate(item, key, value)
		}
	}
	kube.Label(item, hypershift.HeldLabel, live.GetLabels()[hypershift.HeldLabel])
}
