// Package undelete finds, in a guest's etcd data, the objects that the guest has lost, and creates them again
// through its API server. It never writes to etcd, and never prints or logs a Secret's data unasked.
package undelete

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// State is how an object in the guest differs from the one in the data.
type State string

// The states.
const (
	Gone      State = "gone"
	MadeAgain State = "madeAgain"
	Changed   State = "changed"
	Same      State = "same"
)

// Action is what is to be done with an object, and afterwards what was.
type Action string

// The actions of a plan, and their outcomes.
const (
	Create    Action = "create"
	Overwrite Action = "overwrite"
	Leave     Action = "leave"
	// Adopt gives its owners to data that an earlier run has put back.
	Adopt Action = "adopt"

	Created     Action = "created"
	Overwritten Action = "overwritten"
	Adopted     Action = "adopted"
	Refused     Action = "refused"
)

// Item is one of the guest's objects.
type Item struct {
	Namespace string `json:"namespace,omitempty"`
	// Kind has its group, as in Deployment.apps.
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	State  State  `json:"state"`
	Action Action `json:"action,omitempty"`
	// Why explains Leave and Refused.
	Why string `json:"why,omitempty"`

	// An annotation can have a Secret's data, as `kubectl apply` leaves it.
	*work `json:"-"`
}

// work is what only the putting back of an Item needs. A list can have very many.
type work struct {
	entry
	// chosen says that it was asked for, and named that this was by its name.
	chosen, named bool
	// uid is the live object's, once there is one.
	uid types.UID
	// needs must be in place before it. rebinds says that a live PersistentVolume waits for this claim.
	needs   []*Item
	rebinds bool
	// astray says why the live claim of its name is no stand-in for it.
	astray string
	wave   int
}

// String names the object for a person.
func (it *Item) String() string {
	return report.Clean(it.Kind + " " + strings.TrimPrefix(it.Namespace+"/"+it.Name, "/"))
}

// Writes reports whether the plan is to write it.
func (it *Item) Writes() bool { return it.Action == Create || it.Action == Overwrite }

// exists reports whether the guest is known to have it, or one that will do in its place.
func (it *Item) exists() bool { return it.State != Gone && it.State != "" && it.astray == "" }

func (it *Item) leave(why string) { it.Action, it.Why = Leave, why }

func newItem(e entry) *Item {
	e.Object = e.Copy() // as the next record takes its memory
	return &Item{Namespace: e.Namespace, Kind: e.Kind.GroupKind().String(), Name: e.Name, work: &work{entry: e}}
}

func sortItems(items []*Item) []*Item {
	slices.SortFunc(items, func(a, b *Item) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return items
}
