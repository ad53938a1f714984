package check

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// target previews a restore. It only gets and lists.
type target struct {
	client *kube.Client
	// neighbours are the HostedClusters, live or archived, that the restore is not for.
	neighbours []ordering.ID
	// shared maps what a live neighbour refers to, to that neighbour.
	shared map[ordering.ID]ordering.ID
}

func newTarget(ctx context.Context, b *backup) (*target, error) {
	t := &target{client: b.Target, shared: map[ordering.ID]ordering.ID{}}
	restored, namespaces := map[ordering.ID]bool{}, map[string]bool{}
	for _, m := range b.members {
		if !m.neighbour && b.selects(m.id) {
			restored[m.id], namespaces[m.id.Namespace] = true, true
		} else {
			t.neighbours = append(t.neighbours, m.id)
		}
	}
	var live ordering.Graph
	for namespace := range namespaces {
		for _, resource := range []schema.GroupResource{hypershift.HostedClusters, hypershift.NodePools} {
			objects, err := t.client.All(ctx, resource, namespace)
			if err != nil {
				return nil, err
			}
			for _, obj := range objects {
				id := ordering.IDOf(obj)
				live.Add(id, ordering.Edges(id, obj)...)
				if resource == hypershift.HostedClusters && !restored[id] {
					t.neighbours = append(t.neighbours, id)
				}
			}
		}
	}
	for _, neighbour := range t.neighbours {
		// Only HostedClusters and NodePools were added, so all else dangles.
		_, references := live.Closure(neighbour)
		for _, edge := range references {
			t.shared[edge.To] = neighbour
		}
	}
	return t, nil
}

func (t *target) check(ctx context.Context, s *subject) error {
	existing := 0
	for rest := s.Closure; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].GroupResource == rest[0].GroupResource && rest[n].Namespace == rest[0].Namespace {
			n++
		}
		found, err := t.checkAlike(ctx, s, rest[:n])
		if err := s.tolerate(err, rest[0].GroupResource); err != nil {
			return err
		}
		existing, rest = existing+found, rest[n:]
	}
	if err := s.tolerate(t.checkClaims(ctx, s), hypershift.PersistentVolumeClaims); err != nil {
		return err
	}
	if err := s.tolerate(t.checkNamespaces(ctx, s), hypershift.Namespaces); err != nil {
		return err
	}
	for _, neighbour := range t.neighbours {
		if neighbour.Namespace == s.id.Namespace {
			s.add(report.NeighbourLeftAlone, neighbour, "is a neighbour, which a restore of "+s.Cluster.Key()+" leaves alone",
				fmt.Sprintf("restore with `--include-namespaces %s,%s`", s.id.Namespace, s.controlPlane))
		}
	}
	s.result.Looked(report.AreaTarget, fmt.Sprintf("%d of %s exist already", existing, report.Plural(len(s.Closure), "object")))
	return nil
}

// tolerate turns a lack of rights into a finding.
func (s *subject) tolerate(err error, resource schema.GroupResource) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	s.result.Findings.Add(report.TargetNotChecked, resource.String(), "you may not read these in the target", "run this as a user who may")
	return nil
}

// checkAlike previews the objects of one resource in one namespace.
func (t *target) checkAlike(ctx context.Context, s *subject, ids []ordering.ID) (existing int, err error) {
	resource := ids[0].GroupResource
	// A restore skips these, or merges into them.
	if resource == hypershift.EtcdBackups || resource == hypershift.Namespaces || resource.Resource == "events" {
		return 0, nil
	}
	_, served, err := t.client.Kind(resource)
	if err != nil {
		return 0, err
	}
	const install = "install HyperShift and the platform's operators, in the versions that the source had, before the restore"
	if !served {
		s.result.Findings.Add(report.CRDMissing, resource.String(), "the target does not have this resource, and the backup has "+report.Plural(len(ids), "object")+" of it", install)
		return 0, nil
	}
	if version := s.Version(resource); version != "" {
		if _, err := t.client.RESTMapper().KindsFor(resource.WithVersion(version)); meta.IsNoMatchError(err) {
			s.result.Findings.Add(report.CRDMissing, resource.String(), "the target does not serve version "+version+", which the backup has", install)
		}
	}
	list := t.client.AllMetadata
	if resource.Group == hypershift.Group || resource == hypershift.Secrets || resource == hypershift.ConfigMaps {
		list = t.client.All
	}
	objects, err := list(ctx, resource, ids[0].Namespace)
	for _, live := range objects {
		id := ordering.NewID(resource, ids[0].Namespace, live.GetName())
		if _, saved := slices.BinarySearchFunc(ids, id, ordering.ID.Compare); saved {
			existing++
			t.checkExisting(s, id, live)
		}
	}
	return existing, err
}

func (t *target) checkExisting(s *subject, id ordering.ID, live *unstructured.Unstructured) {
	if neighbour, ok := t.shared[id]; ok {
		s.add(report.NeighbourLeftAlone, id, "exists, and "+neighbour.String()+" refers to it, so a restore does not overwrite it", "see that its live content suits "+s.Cluster.Key())
		return
	}
	if fields := s.immutableConflicts(id, live); len(fields) > 0 {
		s.add(report.ImmutableConflict, id, "exists, and differs from the backup in what cannot be changed: "+report.Some(fields), "delete it before the restore")
		return
	}
	if live.GetDeletionTimestamp() != nil {
		s.add(report.ImmutableConflict, id, "is being deleted, and would take the restored object's place until it is gone", "wait until it is gone")
		return
	}
	s.add(report.ObjectExists, id, "exists", "a restore keeps the live object, unless it has `--existing-resource-policy update`")
}

func (t *target) checkClaims(ctx context.Context, s *subject) error {
	claims, err := t.client.AllMetadata(ctx, hypershift.PersistentVolumeClaims, s.controlPlane)
	for _, claim := range claims {
		if hypershift.IsEtcdClaim(claim.GetName()) {
			s.add(report.EtcdVolumeLeftover, s.inPlane(hypershift.PersistentVolumeClaims, claim.GetName()),
				"exists, so etcd would keep the data on it and ignore the backup's", "if this is the cluster to be replaced, delete it and these claims before the restore")
		}
	}
	return err
}

func (t *target) checkNamespaces(ctx context.Context, s *subject) error {
	for _, name := range []string{s.id.Namespace, s.controlPlane} {
		id := ordering.NewID(hypershift.Namespaces, "", name)
		namespace, err := t.client.Find(ctx, id)
		if err != nil {
			return err
		}
		if namespace != nil && namespace.GetDeletionTimestamp() != nil {
			s.add(report.NamespaceTerminating, id, "is being deleted, and nothing can be created in it", "wait until it is gone")
		}
	}
	return nil
}
