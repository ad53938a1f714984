package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// target previews a restore. It changes nothing there.
type target struct {
	client          *kube.Client
	veleroNamespace string
	// neighbours are the HostedClusters, live or archived, that the restore is not for.
	neighbours []ordering.ID
	restored   map[ordering.ID]bool
	users      hosted.Owners
	usersErr   error
	plugins    report.Findings
	// restoreFollows lets admission's denials pass: Velero is another user, and a cluster that it
	// cannot create whole stays held. A move would have stopped the source by then.
	restoreFollows bool

	config  kube.Once[config.Config]
	mapping kube.Once[map[string]string]
	lists   kube.Memo[schema.GroupResource, []*unstructured.Unstructured]
}

// newTarget returns nil if no preview was asked for.
func newTarget(ctx context.Context, b *backup) (*target, error) {
	if b.Target == nil {
		return nil, nil
	}
	t := &target{client: b.Target, restored: map[ordering.ID]bool{}, restoreFollows: b.VeleroLooksToo}
	if b.source.Backup != nil {
		t.veleroNamespace = b.source.Backup.Namespace
	}
	t.veleroNamespace = cmp.Or(b.TargetVelero, t.veleroNamespace)
	for _, m := range b.members {
		if t.restored[m.id] = !m.neighbour && b.selects(m.id); !t.restored[m.id] {
			t.neighbours = append(t.neighbours, m.id)
		}
	}
	onTarget := live.NewLive(t.client)
	clusters, err := onTarget.Clusters(ctx)
	if err != nil {
		return nil, err
	}
	for _, cluster := range clusters {
		if id := ordering.IDOf(cluster.Unstructured); !t.restored[id] {
			t.neighbours = append(t.neighbours, id)
		}
	}
	t.users, t.usersErr = onTarget.Owners(ctx)
	if !b.VeleroLooksToo { // the command that restores asks once for all of its backups
		t.plugins = Plugins(ctx, &catalog.Velero{Client: t.client, StallTimeout: pluginsTimeout}, t.veleroNamespace, "")
	}
	return t, nil
}

func (t *target) check(ctx context.Context, s *subject) error {
	if t == nil || s.neighbour || !s.Exists() {
		return nil
	}
	if err := tolerate(&s.result.Findings, t.usersErr, hypershift.Secrets); err != nil {
		return err
	}
	if err := tolerate(&s.result.Findings, t.checkOccupant(ctx, s), hypershift.HostedControlPlanes); err != nil {
		return err
	}
	needs, err := t.needs(ctx, s.View, s.backup.inv.Version)
	if err != nil {
		return err
	}
	settings, err := t.settings(ctx)
	if err != nil {
		return err
	}
	s.result.Findings = slices.Concat(s.result.Findings, t.plugins, needs,
		hosted.AutoRepairRisk(s.Cluster, s.Pools, s.KeepsKubeVirtNodes(), settings.WaitForNodes))
	existing := 0
	for _, ids := range alike(s.Members) {
		found, err := t.checkAlike(ctx, s, ids)
		if err := tolerate(&s.result.Findings, err, ids[0].GroupResource); err != nil {
			return err
		}
		existing += found
	}
	for _, neighbour := range t.neighbours {
		if neighbour.Namespace == s.id.Namespace {
			s.add(report.NeighbourLeftAlone, neighbour,
				"is a neighbour, which a restore of "+s.Cluster.Key()+" leaves alone",
				fmt.Sprintf("restore with `--include-namespaces %s`", strings.Join(s.Namespaces(), ",")))
		}
	}
	s.result.Looked(report.AreaTarget,
		fmt.Sprintf("%d of %s exist already", existing, report.Plural(len(s.Members), "object")))
	return nil
}

// alike splits sorted objects into those of one resource in one namespace.
func alike(ids []ordering.ID) (groups [][]ordering.ID) {
	for i, id := range ids {
		if i == 0 || id.GroupResource != ids[i-1].GroupResource || id.Namespace != ids[i-1].Namespace {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], id)
	}
	return groups
}

// tolerate turns a lack of rights into a finding.
func tolerate(findings *report.Findings, err error, resource schema.GroupResource) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	// Reading a cluster takes many resources, and the refusal names the right one.
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && refusal.ErrStatus.Details != nil &&
		refusal.ErrStatus.Details.Kind != "" {
		resource = schema.GroupResource{Group: refusal.ErrStatus.Details.Group, Resource: refusal.ErrStatus.Details.Kind}
	}
	findings.Add(report.TargetNotChecked, resource.String(), "you may not read these in the target",
		"run this as a user who may")
	return nil
}

// checkAlike previews the objects of one resource in one namespace.
func (t *target) checkAlike(ctx context.Context, s *subject, ids []ordering.ID) (existing int, err error) {
	resource := ids[0].GroupResource
	if isNeverRestored(resource) || resource == hypershift.Namespaces { // which a restore merges into
		return 0, nil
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
	if neighbour, used := t.users.AnyBut(id, func(cluster ordering.ID) bool { return t.restored[cluster] }); used {
		s.add(report.NeighbourLeftAlone, id,
			"exists, and "+neighbour.String()+" refers to it, so a restore does not overwrite it",
			"see that its live content suits "+s.Cluster.Key())
		return
	}
	if fields := s.immutableConflicts(id, live); len(fields) > 0 {
		s.result.Findings = append(s.result.Findings, cannotChange(id, fields)...)
		return
	}
	if live.GetDeletionTimestamp() != nil && id != s.id {
		s.add(report.ImmutableConflict, id,
			"is being deleted, and would take the restored object's place until it is gone", "wait until it is gone")
		return
	}
	s.add(report.ObjectExists, id, "exists",
		"a restore keeps the live object, unless it has `--existing-resource-policy update`")
}

func cannotChange(id ordering.ID, fields []string) (findings report.Findings) {
	if len(fields) > 0 {
		findings.On(report.ImmutableConflict, id,
			"exists, and differs from the backup in what cannot be changed: "+report.Some(fields), deletionRemedy(id))
	}
	return findings
}

// deletionRemedy says what deleting an object destroys.
func deletionRemedy(id ordering.ID) string {
	switch id.GroupResource {
	case hypershift.HostedClusters:
		return "restore elsewhere; deleting the live cluster would destroy its machines and its etcd data"
	case hypershift.NodePools:
		return "restore without this pool; deleting the live one would destroy its machines"
	}
	return "delete it before the restore, which loses its present content"
}

// checkOccupant asks what a restore asks of whatever has the control-plane namespace.
func (t *target) checkOccupant(ctx context.Context, s *subject) error {
	is, err := live.ReadPlane(ctx, t.client, s.controlPlane)
	if err == nil && is.ID != s.id && !is.Exists() && len(is.List(hypershift.HostedControlPlanes)) == 0 {
		is, err = live.Read(ctx, t.client, s.id)
	}
	if err != nil {
		return err
	}
	refusals := hosted.Refusals(s.View, is.View)
	s.result.Findings = slices.Concat(s.result.Findings, refusals,
		hosted.VolumesInTheWay(s.View, is.View, s.backup.source.Name()))
	if len(refusals) == 0 {
		refusals = hosted.SeedRefusals(s.id, s.Record, s.backup.source.Name(), is.Cluster.Unstructured, is.Held,
			is.Has(is.InPlane(hypershift.HostedControlPlanes, s.id.Name)))
		s.result.Findings = append(s.result.Findings, refusals...)
	}
	if is.Exists() || len(refusals) > 0 {
		s.result.Looked(report.AreaIdentity, "")
	}
	if len(refusals) == 0 && (!is.Exists() || is.Held) {
		s.NewHosts = s.backup.NewHosts
		inTheWay, err := InTheWay(ctx, t.client, s.View)
		if s.result.Findings = append(s.result.Findings, inTheWay...); err != nil {
			return err
		}
	}
	switch {
	case len(refusals) > 0 || !is.Exists():
	case is.Held:
		s.add(report.HalfRestored, s.id, "is held by an unfinished restore, which another restore finishes",
			"do not delete it: that destroys its machines")
	default:
		s.result.Findings = append(s.result.Findings, hosted.UpdateReplacesNodes(s.View, is.View)...)
		s.add(report.EtcdNotTakenBack, s.id, "is live, so a restore does not take its etcd back to the backup",
			"for that run `"+report.Program()+" rollback "+s.Cluster.Key()+"`, which keeps its nodes")
	}
	return nil
}

// InTheWay finds the objects of a management cluster that a restore would keep,
// and that would then keep the cluster held: another cluster's NodePools of
// the same name, its keys and config with other content, and its Agents that are no longer bound to it.
func InTheWay(ctx context.Context, c *kube.Client, v *hosted.View) (findings report.Findings, err error) {
	for _, pool := range v.Pools {
		id := v.PoolID(pool.GetName())
		other, err := c.Find(ctx, id)
		if err != nil {
			err = tolerate(&findings, err, id.GroupResource)
			return findings, err
		}
		if other != nil {
			findings = append(findings,
				cannotChange(id, immutableDifferences(id.GroupResource, pool.Unstructured, other))...)
		}
	}
	for id, digest := range v.Expectations() {
		if digest == "" {
			continue
		}
		obj, err := c.Find(ctx, id)
		if err != nil {
			err = tolerate(&findings, err, id.GroupResource)
			return findings, err
		}
		if obj != nil {
			findings = append(findings, hosted.OtherContent(id, digest, hosted.DigestOf(obj))...)
		}
	}
	if namespace := v.Cluster.AgentNamespace(); namespace != "" {
		var agents map[ordering.ID]*unstructured.Unstructured
		agents, err = live.NewLive(c).Objects(ctx, hypershift.Agents, namespace)
		findings = append(findings,
			v.UnboundAgents(func(id ordering.ID) *unstructured.Unstructured { return agents[id] })...)
	}
	err = tolerate(&findings, err, hypershift.Agents)
	return findings, err
}
