package undelete

import (
	"cmp"
	"math"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
)

// notYet is the revision of a deletion that is sure to come.
const notYet = math.MaxInt64

// namespaceEnd is a namespace's last deletion.
type namespaceEnd struct {
	revision int64
	// whole says that no compaction has come since it began, so that all of the namespace's objects are in the history.
	whole bool
}

func (d Data) namespaceEnds() (map[string]namespaceEnd, error) {
	ends := map[string]namespaceEnd{}
	return ends, d.History(nil, func(r snapshot.Record) error {
		folder, name := r.Path()
		if string(folder) != "namespaces" {
			return nil
		}
		e, isObject := entryOf(r)
		terminating := isObject && e.DeletionTimestamp != nil
		switch end, ended := ends[string(name)]; {
		case ended && !r.Deleted && !terminating:
			ends[string(name)] = namespaceEnd{end.revision, true}
		case ended:
		case r.Deleted:
			ends[string(name)] = namespaceEnd{revision: r.Revision}
		case terminating:
			ends[string(name)] = namespaceEnd{revision: notYet}
		}
		return nil
	})
}

// eachDeleted goes back through each key's history, to before its last deletion began.
// What a terminating namespace still has counts as deleted.
func (d Data) eachDeleted(ends map[string]namespaceEnd, wanted func(snapshot.Record) bool, visit func(entry) error) error {
	const visited = -1
	died, oldest := map[string]int64{}, map[string]entry{}
	err := d.History(d.EncryptionKeys, func(r snapshot.Record) error {
		if !wanted(r) || died[string(r.Key)] == visited {
			return nil
		}
		key := string(r.Key)
		if delete(oldest, key); r.Deleted {
			died[key] = r.Revision
			return nil
		}
		e, isObject := entryOf(r)
		if !isObject {
			return nil
		}
		began, end := died[key], ends[e.Namespace]
		if began == 0 && end.revision == notYet {
			began = notYet
		}
		switch {
		case e.DeletionTimestamp != nil:
			died[key] = r.Revision
		// A part of a namespace must not pass for all of it.
		case began > end.revision, began > 0 && end.whole:
			died[key] = visited
			return visit(e)
		// The version before the newest may differ from it only in its status, or be as bad.
		case began == 0 && slices.Contains(d.rewound, e.Name):
			e.Object = e.Copy()
			oldest[key] = e
		}
		return nil
	})
	for _, e := range oldest {
		err = cmp.Or(err, visit(e))
	}
	return err
}
