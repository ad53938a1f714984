package recovery

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// planRemoval names what goes and what stays.
func (r *Retirer) planRemoval(ctx context.Context, c *Cluster, is *hosted.View) (*removal, error) {
	rm := &removal{
		Pace: r.Pace, client: r.Here.Client, is: is, fence: newFence(r.Here.Client, c, fence.Retire, r.Pace),
		protector: &protect.Protector{Remove: true, Request: protect.Request{
			Pace: r.Pace, Client: r.Here.Client, Velero: r.Here.Velero, Names: []ordering.ID{r.Cluster},
		}},
	}
	schedules, err := rm.protector.Plan(ctx)
	if err != nil {
		return nil, err
	}
	if rm.own, c.Kept, err = ownObjects(ctx, r.Here.Client, is); err != nil {
		return nil, err
	}
	if err := r.planEndpointServices(ctx, c, rm); err != nil {
		return nil, err
	}

	last := slices.Clone(is.List(hypershift.NodePools))
	if is.Exists() {
		last = append(last, is.ID)
	}
	deletes := func(what string, objects []string) {
		if len(objects) > 0 {
			c.Objects, c.Plan = append(c.Objects, objects...), append(c.Plan,
				fmt.Sprintf(what, strings.Join(objects, ", ")))
		}
	}
	for i, name := range schedules.Schedules {
		schedules.Schedules[i] = "Schedule " + name
	}
	deletes("Delete %s. Its backups stay until they expire.", schedules.Schedules)
	deletes("Delete what only this cluster uses: %s.", names(rm.own))
	nodes := "No controller sees the Machines go, so their instances stay."
	stay := []string{"the instances and hosts", "the OIDC documents", "the guest's volumes and load balancers"}
	if losesNodes(is) {
		nodes, stay = "That includes this copy's nodes, which are VMs there, and the guest's disks.", nil
	}
	deletes("Delete %s with all that is in it. "+nodes, []string{"namespace " + is.ControlPlane})
	deletes("With it, delete this copy's etcd data for good: %s. A PersistentVolume with the policy Retain stays.",
		names(is.EtcdClaims()))
	if agents := is.List(hypershift.Agents); len(agents) > 0 {
		c.Plan = append(c.Plan, "The Assisted Installer then deletes this side's "+report.Plural(len(agents), "Agent")+
			", and leaves their hosts running.")
	}
	deletes("Delete %s.", names(last))
	c.Plan = append(c.Plan,
		"Keep "+strings.Join(slices.Concat(stay, []string{"namespace " + c.Namespace}, c.Kept), ", ")+".")
	c.terms = append(c.terms, c.Objects...)

	if !r.Abandon {
		c.ManualSteps = append(c.ManualSteps,
			"If this side's external-dns still owns the cluster's DNS records, hand them over first: "+
				"it deletes them with the Services and Routes.")
	}
	c.ManualSteps = append(c.ManualSteps,
		"If an ACM hub manages the cluster, save its ManagedCluster first. The add-on deletes that with this copy, "+
			"wherever it is hosted now. "+
			"Create it again afterwards, with the running copy's management cluster as its hosting-cluster-name.")
	return rm, nil
}

// losesNodes reports whether a copy's nodes go with its control-plane namespace.
func losesNodes(is *hosted.View) bool { return is.Exists() && hosted.RunsNodeVMs(is.Cluster) }

// ownObjects returns the Secrets and ConfigMaps beside a HostedCluster
// that nothing else uses. kept says why the others stay.
func ownObjects(ctx context.Context, c *kube.Client, is *hosted.View) (own []ordering.ID, kept []string, err error) {
	users, err := live.OtherUsers(ctx, c, is)
	for _, id := range is.Outside() {
		isData := id.GroupResource == hypershift.Secrets || id.GroupResource == hypershift.ConfigMaps
		switch {
		case id.Group == hypershift.Group, id.Namespace == "":
		case id.Namespace != is.ID.Namespace:
			kept = append(kept, "all in namespace "+id.Namespace)
		case users[id] != "":
			kept = append(kept, report.Clean(id.String()+" (which "+users[id]+" uses)"))
		case isData:
			own = append(own, id)
		default:
			kept = append(kept, report.Clean(id.String()))
		}
	}
	return own, slices.Compact(slices.Sorted(slices.Values(kept))), err
}

// planEndpointServices lets HyperShift's operator delete a private AWS cluster's endpoint
// service only if the running copy is known to have another. Else it is left in the cloud.
func (r *Retirer) planEndpointServices(ctx context.Context, c *Cluster, rm *removal) error {
	services, err := r.Here.Client.All(ctx, endpointServices, c.controlPlane())
	if err != nil {
		return err
	}
	nameOf := func(service *unstructured.Unstructured) string {
		return hypershift.String(service, "status", "endpointServiceName")
	}
	var theirs []string
	if !r.Abandon && len(services) > 0 {
		running, err := r.Other.Client.All(ctx, endpointServices, c.controlPlane())
		if err != nil {
			return fmt.Errorf("%s: %w", r.OtherName, err)
		}
		for _, service := range running {
			theirs = append(theirs, nameOf(service))
		}
	}
	for _, service := range services {
		switch name := nameOf(service); {
		case name == "":
		case len(theirs) > 0 && !slices.Contains(theirs, "") && !slices.Contains(theirs, name):
			rm.spentServices = append(rm.spentServices, service.GetName())
			c.terms = append(c.terms, "the end of "+name)
			c.Plan = append(c.Plan, "Have HyperShift delete the endpoint service "+name+". The running copy has another.")
		default:
			c.Kept = append(c.Kept, "the endpoint service "+report.Clean(name))
		}
	}
	return nil
}
