package undelete

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/stored"
)

// Data is a guest's etcd data, open.
type Data struct {
	*snapshot.Database
	// EncryptionKeys are the AES-CBC keys.
	EncryptionKeys [][]byte
	// OnlyDeleted takes, of each key that has been deleted since the last compaction, what it was until then.
	OnlyDeleted bool
	// rewound adds to those the objects of these names that were not deleted, each in its oldest version.
	rewound []string
}

// entry is one object in the Data.
type entry struct {
	*stored.Object
	// revision is that of its write.
	revision int64
	// unreadable is set if no more than its kind and name are known.
	unreadable error
}

// encrypted has the kinds that HyperShift may encrypt, by their folders. An OAuth token is of no use again.
var encrypted = map[string]schema.GroupVersionKind{
	"secrets": {Version: "v1", Kind: "Secret"}, "configmaps": {Version: "v1", Kind: "ConfigMap"},
	"routes": {Group: "route.openshift.io", Version: "v1", Kind: "Route"},
}

// entryOf reports false for a key that is no object of an API server's.
func entryOf(r snapshot.Record) (e entry, isObject bool) {
	folder, rest := r.Path()
	if len(rest) == 0 {
		return e, false
	}
	value, err := r.Value()
	if e.revision = r.Revision; err == nil {
		e.Object, err = stored.Decode(value)
	}
	if err == nil {
		return e, true
	}
	kind, known := encrypted[string(folder)]
	if !known && (string(folder) == "oauth" || string(folder) == "masterleases") {
		return e, false
	}
	e.Object, e.unreadable = &stored.Object{Kind: cmp.Or(kind, schema.GroupVersionKind{Kind: string(folder)})}, err
	parts := strings.Split(string(rest), "/")
	if e.Name = parts[len(parts)-1]; len(parts) > 1 {
		e.Namespace = parts[len(parts)-2]
	}
	return e, true
}

// each visits the objects whose keys contain one of some texts, but for those that come and go by themselves.
func (d Data) each(texts []string, visit func(entry) error) error {
	ends, err := d.namespaceEnds()
	if err != nil {
		return err
	}
	wanted := func(r snapshot.Record) bool {
		folder, _ := r.Path()
		return string(folder) != "events" && string(folder) != "leases" &&
			slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(r.Key, []byte(text)) })
	}
	lasting := func(e entry) error {
		if e.IsTransient() {
			return nil
		}
		return visit(e)
	}
	if d.OnlyDeleted {
		return d.eachDeleted(ends, wanted, lasting)
	}
	return d.Newest(d.EncryptionKeys, func(r snapshot.Record) error {
		if !wanted(r) {
			return nil
		}
		// What was on its way out had been deleted before the backup, which has only the remains.
		if e, isObject := entryOf(r); isObject && e.DeletionTimestamp == nil && ends[e.Namespace].revision != notYet {
			return lasting(e)
		}
		return nil
	})
}
