// Package repair compares a running hosted cluster with its backups, puts back what it
// has lost, and keeps what that replaces. It never prints the data of a Secret.
package repair

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// State is how an object differs from a backup.
type State string

// The states. Only the first three are put back unasked.
const (
	Missing  State = "missing"
	Damaged  State = "damaged"
	MadeAnew State = "madeAnew"
	Differs  State = "differs"
	// Repaired is for an object that an earlier run has put back.
	Repaired State = "repaired"
)

// Item is one object that is not as in a backup.
type Item struct {
	Object string `json:"object"`
	State  State  `json:"state"`
	// Detail says how it differs, and what that breaks.
	Detail string `json:"detail"`
	// Backup has the object as it was.
	Backup  string `json:"backup,omitempty"`
	PutBack bool   `json:"putBack"`

	ID ordering.ID `json:"-"`
	// Harm says how putting it back would cost nodes, or is "".
	Harm string `json:"-"`
	// was is the object to put back, and is the live one. Either may be nil.
	was, is *unstructured.Unstructured
}

// IsPool reports whether it is a deleted NodePool, which Velero must bring back.
func (it *Item) IsPool() bool {
	return it.ID.GroupResource == hypershift.NodePools && it.State == Missing
}

// Argument spells the object as the command takes it.
func (it *Item) Argument() string { return strings.TrimSuffix(it.ID.Resource, "s") + "/" + it.ID.Name }

// signerOf returns the signer that an object in a control-plane namespace is.
func signerOf(id ordering.ID, controlPlane string) (hosted.Signer, bool) {
	signer, named := hosted.SignerNamed(id.Name)
	return signer, named && id.GroupResource == hypershift.Secrets && id.Namespace == controlPlane
}

func dataOf(obj *unstructured.Unstructured) map[string]string {
	if obj == nil {
		return nil
	}
	data, _, _ := unstructured.NestedStringMap(obj.Object, "data")
	return data
}
