package repair

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Comparison holds a running cluster against its backups.
type Comparison struct {
	Client  *kube.Client
	History check.History
	// Newest is the backup to compare with. Unless Only is set, an object that was
	// lost or damaged before that comes from the last backup in which it was sound.
	Newest check.Choice
	Only   bool
	// Named, unless empty, are the only objects to put back, whatever their state.
	Named []Name

	is       *hosted.View
	findings report.Findings
}

// subject is an Item while it is being judged.
type subject struct {
	*Item
	from          check.Choice
	named, needed bool
	flaw          string
}

// Items returns how the cluster differs. An error among the findings forbids the repair.
func (c *Comparison) Items(ctx context.Context) ([]*Item, report.Findings, error) {
	c.is = c.History.Of
	subjects, err := c.subjects()
	if err != nil {
		return nil, nil, err
	}
	for _, s := range subjects {
		if err := c.chooseBackup(ctx, s); err != nil {
			return nil, nil, err
		}
	}
	if err := c.readArchived(ctx, subjects); err != nil {
		return nil, nil, err
	}
	users, err := live.OtherUsers(ctx, c.Client, c.is)
	if err != nil {
		return nil, nil, err
	}
	var items []*Item
	for _, s := range subjects {
		if err := c.judge(ctx, s); err != nil {
			return nil, nil, err
		}
		if s.State != "" {
			c.decide(s, users[s.ID])
			items = append(items, s.Item)
		}
	}
	return items, c.findings, nil
}

// subjects are the cluster's specs and signers, and what it, its pools and its hosts refer to.
// HyperShift makes all else in the control plane again.
func (c *Comparison) subjects() ([]*subject, error) {
	was, all := c.Newest.View, map[ordering.ID]*subject{}
	add := func(id ordering.ID) *subject {
		if all[id] == nil {
			all[id] = &subject{Item: &Item{ID: id, Object: report.Clean(id.String())}, from: c.Newest}
		}
		return all[id]
	}
	for _, id := range c.is.Outside() {
		if id.Group == hypershift.Group {
			add(id)
		}
		for _, edge := range c.is.Graph.From(id) {
			isData := edge.To.GroupResource == hypershift.Secrets || edge.To.GroupResource == hypershift.ConfigMaps
			if isData && edge.To.Namespace != c.is.ControlPlane {
				add(edge.To).needed = add(edge.To).needed || !edge.Optional
			}
		}
	}
	lacking := c.is.MissingObjects()
	for _, signer := range hosted.Signers {
		id := c.is.InPlane(hypershift.Secrets, signer.Name)
		add(id).needed = slices.ContainsFunc(lacking, func(f report.Finding) bool { return f.ID == id })
	}
	for _, pool := range was.Pools {
		if pool.GetDeletionTimestamp() == nil {
			add(was.PoolID(pool.GetName()))
		}
	}
	known := slices.Concat(slices.Collect(maps.Keys(all)), was.Members, c.is.Members)
	known = slices.Compact(slices.SortedFunc(slices.Values(known), ordering.ID.Compare))
	for _, name := range c.Named {
		id, err := name.among(known, c.is)
		if err != nil {
			return nil, err
		}
		add(id).named = true
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *subject) int { return a.ID.Compare(b.ID) }), nil
}

// chooseBackup reads the live object, and goes back to before its damage.
func (c *Comparison) chooseBackup(ctx context.Context, s *subject) (err error) {
	if s.ID.Group == hypershift.Group {
		s.is = c.is.Object(s.ID)
		return nil
	}
	if s.is, err = c.Client.Find(ctx, s.ID); err != nil {
		return err
	}
	var now hosted.Content
	signer, isSigner := signerOf(s.ID, c.is.ControlPlane)
	if s.is != nil {
		s.flaw, now = c.flawOf(s.ID, s.is), hosted.Content{Digest: hosted.DigestOf(s.is)}.Dated(s.is)
	}
	then := s.from.View.Content(s.ID)
	switch lost := s.is == nil && (s.needed || s.named); {
	case c.Only:
	case lost && (!s.from.View.Has(s.ID) || then.Flaw != ""),
		s.flaw != "" && (then.Flaw != "" || !now.Changed.After(s.from.Result.Backup.Started)),
		isSigner && s.is != nil && !now.Changed.IsZero() && !now.Repaired && then.Digest == now.Digest:
		if _, err := c.goBack(ctx, s, now); err != nil {
			return err
		}
	}
	// A signer may have been lost twice. The nodes trust the one that they joined under.
	for more := isSigner && !c.Only && !now.Repaired; more; {
		if then = s.from.View.Content(s.ID); then.Digest == now.Digest || then.Repaired ||
			!c.is.HasNodesFromBefore(signer, then.Changed) {
			break
		}
		if more, err = c.goBack(ctx, s, then); err != nil {
			return err
		}
	}
	return nil
}

func (c *Comparison) goBack(ctx context.Context, s *subject, from hosted.Content) (found bool, err error) {
	earlier, err := c.History.Before(ctx, s.ID, from)
	if earlier.Backup != nil {
		s.from = earlier
	}
	return earlier.Backup != nil, err
}

// readArchived reads each backup once more, as its view has no object's data.
func (c *Comparison) readArchived(ctx context.Context, subjects []*subject) error {
	byBackup := map[string]map[ordering.ID]*subject{}
	for _, s := range subjects {
		if s.Backup = s.from.Backup.Name; s.ID.Group == hypershift.Group {
			s.was = s.from.View.Object(s.ID)
			continue
		}
		if byBackup[s.Backup] == nil {
			byBackup[s.Backup] = map[ordering.ID]*subject{}
		}
		byBackup[s.Backup][s.ID] = s
	}
	for _, wanted := range byBackup {
		backup := slices.Collect(maps.Values(wanted))[0].from.Backup
		_, err := c.History.Velero.Source(backup).Read(ctx, func(item archive.Item) {
			obj := &unstructured.Unstructured{}
			if s := wanted[archived.IDOf(item.Key)]; s != nil && obj.UnmarshalJSON(item.JSON) == nil {
				s.was = asNew(s.ID, obj)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// asNew keeps what a Secret or ConfigMap is created from. The archive's path says where, whatever the file claims.
func asNew(id ordering.ID, from *unstructured.Unstructured) *unstructured.Unstructured {
	from = hold.Before(from)
	obj := &unstructured.Unstructured{}
	obj.SetAPIVersion("v1")
	obj.SetKind(map[bool]string{true: "Secret", false: "ConfigMap"}[id.GroupResource == hypershift.Secrets])
	obj.SetNamespace(id.Namespace)
	obj.SetName(id.Name)
	obj.SetLabels(from.GetLabels())
	obj.SetAnnotations(from.GetAnnotations())
	copyFields(obj, from, "type", "immutable", "data", "binaryData")
	return obj
}

func copyFields(to, from *unstructured.Unstructured, fields ...string) {
	for _, field := range fields {
		if value, has := from.Object[field]; has {
			to.Object[field] = runtime.DeepCopyJSONValue(value)
		} else {
			delete(to.Object, field)
		}
	}
}

// decide says whether an item is put back, and what speaks against that. user is another that uses it, or "".
func (c *Comparison) decide(s *subject, user string) {
	s.PutBack = s.named || len(c.Named) == 0 && s.State != Differs
	if !s.PutBack || s.is == nil || user == "" {
		return
	}
	if s.PutBack = s.named; !s.named {
		c.findings.On(report.RepairRefused, s.ID, "is damaged, but "+user+" uses it too",
			"to overwrite it for both, run "+c.is.RepairCommand(s.Argument()))
		return
	}
	c.findings.On(report.RepairHasSideEffect, s.ID, "is overwritten for "+user+" too",
		"see that the backup's content suits both")
	if s.ID.GroupResource == hypershift.ConfigMaps {
		s.Harm = cmp.Or(s.Harm, "can replace the nodes of "+user)
	}
}
