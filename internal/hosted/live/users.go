package live

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// OtherUsers names, for each object in a HostedCluster's namespace that
// is not that cluster's alone, another user of it.
// It takes in a neighbour that is half restored, and whatever a controller of someone else's owns.
func OtherUsers(ctx context.Context, c *kube.Client, is *hosted.View) (map[ordering.ID]string, error) {
	users := map[ordering.ID]string{}
	for _, resource := range []schema.GroupResource{
		hypershift.InfraEnvs, hypershift.BareMetalHosts, hypershift.NodePools, hypershift.HostedClusters,
	} {
		objects, err := c.All(ctx, resource, is.ID.Namespace)
		if err != nil {
			return nil, err
		}
		for _, obj := range objects {
			id := ordering.IDOf(obj)
			if id.Group == hypershift.Group && slices.Contains(is.Members, id) {
				continue
			}
			for _, edge := range ordering.Edges(id, hold.Before(obj)) {
				users[edge.To] = obj.GetKind() + " " + id.Name
			}
		}
	}
	for _, id := range is.Outside() {
		obj := is.Object(id)
		for key := range obj.GetAnnotations() {
			if name, refers := strings.CutPrefix(key, hypershift.ReferencedPrefix); refers && name != is.ID.Name {
				users[id] = "HostedCluster " + name
			}
		}
		for _, owner := range obj.GetOwnerReferences() {
			if owner.Kind != "HostedCluster" || owner.Name != is.ID.Name {
				users[id] = owner.Kind + " " + owner.Name
			}
		}
	}
	return users, nil
}
