package recovery

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// planPool plans the return of one NodePool to a live cluster. No Machine ever
// comes from the backup: one that is gone took its instance along, and its
// provider would wait for that instance for ever.
func (p *planner) planPool(ctx context.Context) (*Result, error) {
	var known []types.NamespacedName
	for id := range p.live {
		known = append(known, types.NamespacedName{Namespace: id.Namespace, Name: id.Name})
	}
	name, err := hypershift.Resolve(p.Names[0], known)
	if err != nil {
		return nil, fmt.Errorf("--pool is for a cluster that runs here: %w", err)
	}
	c := newCluster(ordering.NewID(hypershift.HostedClusters, name.Namespace, name.Name))
	if err := p.planReturn(ctx, c); err != nil {
		return nil, err
	}
	c.Conclude(Planned, Refused)
	return newResult(nil, c), nil
}

func (p *planner) planReturn(ctx context.Context, c *Cluster) error {
	id := ordering.NewID(hypershift.NodePools, c.Namespace, p.Pool)
	refuse := func(message, remedy string) { c.Findings.On(report.PoolCannotReturn, id, message, remedy) }
	if whyNotRunning(p.live[c.id()]) != "" {
		refuse("cannot return, as "+c.key().String()+" does not run here",
			"bring the whole cluster back first; "+c.command("verify", "")+" says what it lacks")
		return nil
	}
	live, err := p.Client.Find(ctx, id)
	if err != nil {
		return err
	}
	last := p.lastRestore(c, p.Pool)
	switch {
	case live != nil && isDeleting(live):
		refuse("is still being deleted", "wait until it is gone")
		return nil
	case last != nil && (!phase.HasEnded(last.Status.Phase) || live != nil && !hold.IsHeld(live) && p.asksFor(last)):
		p.resume(c, last)
		return nil
	case live != nil && !hold.IsHeld(live):
		refuse("exists", "--pool is for a pool that was deleted")
		return nil
	}

	choice, err := p.backupOfPool(ctx, c)
	if err != nil {
		return err
	}
	backup, was := choice.Backup, choice.View
	if backup == nil {
		refuse("cannot return: no matching backup of "+c.key().String()+" contains this NodePool and its config",
			"check the pool's name, --backup and --before")
		return nil
	}
	c.Backup = choice.Result.Backup
	p.checkVelero(ctx, c, backup)
	machines, err := p.Client.All(ctx, hypershift.Machines, c.controlPlane())
	if err != nil {
		return err
	}
	machines = slices.DeleteFunc(machines, func(m *unstructured.Unstructured) bool { return hosted.PoolOf(m) != p.Pool })
	pool, _ := was.Pool(p.Pool)
	if slices.ContainsFunc(machines, isDeleting) {
		refuse("has Machines that are still being deleted", "wait until they are gone")
		return nil
	}
	parts := partsOfPool(was, id, machines)
	sets, err := p.Client.All(ctx, hypershift.MachineSets, c.controlPlane())
	if err != nil {
		return err
	}
	for _, part := range parts {
		if part.GroupResource == hypershift.MachineSets {
			sets = append(sets, was.Object(part))
		}
	}
	for _, machine := range machines {
		if !slices.ContainsFunc(sets, func(set *unstructured.Unstructured) bool { return selects(set, machine) }) {
			refuse("has the live Machine "+machine.GetName()+", whose MachineSet is gone and is not in backup "+
				backup.Name, "choose a newer backup with --backup")
		}
	}
	changes := nodeChanges(pool, was, machines, p.AllowNewNodes)
	c.Findings = append(c.Findings, changes...)

	c.restore = p.newRestore(c, backup, was.NamespacesOf(parts))
	c.restore.Annotations[poolAnnotation] = p.Pool
	c.restore.Annotations[hypershift.OnlyObjectsAnnotation] = hypershift.ListObjects(names(parts))
	resources := map[string]bool{}
	for _, part := range parts {
		resources[part.GroupResource.String()] = true
	}
	c.restore.Spec.IncludedResources, c.restore.Spec.PreserveNodePorts = slices.Sorted(maps.Keys(resources)), nil
	nodes := "Its " + report.Plural(len(machines), "live Machine") + " stay."
	if len(machines) == 0 {
		c.restore.Annotations[hypershift.AllowNewNodesAnnotation], nodes = "true", "HyperShift then launches new nodes."
	} else if len(changes) > 0 {
		nodes = "HyperShift then removes or replaces live Machines."
	}
	c.Restore, c.Objects = c.restore.Name, names(parts)
	c.Plan = append([]string{fmt.Sprintf("Create Restore %s/%s, of NodePool %s and what is missing of its configuration. %s",
		c.restore.Namespace, c.restore.Name, p.Pool, nodes)}, p.planFollowing()...)
	return nil
}
