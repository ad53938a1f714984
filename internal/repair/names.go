package repair

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Name is an object as a person types it: NAME, KIND/NAME or KIND/NAMESPACE/NAME. What it leaves out is empty.
type Name ordering.ID

var kinds = map[string]schema.GroupResource{
	"secret": hypershift.Secrets, "configmap": hypershift.ConfigMaps, "cm": hypershift.ConfigMaps,
	"nodepool": hypershift.NodePools, "np": hypershift.NodePools, "hostedcluster": hypershift.HostedClusters,
	"hc": hypershift.HostedClusters,
}

// ParseName also takes a kind in capitals, in the plural, or with its group, as kubectl does.
func ParseName(typed string) (name Name, err error) {
	parts := strings.Split(strings.TrimSpace(typed), "/")
	if name.Name = parts[len(parts)-1]; len(parts) > 3 || len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
		return name, fmt.Errorf("%q is not an object's NAME, KIND/NAME or KIND/NAMESPACE/NAME", typed)
	}
	if len(parts) == 3 {
		name.Namespace = parts[1]
	}
	if len(parts) > 1 {
		kind, _, _ := strings.Cut(strings.ToLower(parts[0]), ".")
		if name.GroupResource = kinds[strings.TrimSuffix(kind, "s")]; name.Empty() {
			return name, fmt.Errorf("%q is not of a kind that repair puts back: "+
				"secret, configmap, nodepool or hostedcluster", typed)
		}
	}
	return name, nil
}

// among returns the one object that is meant. HyperShift copies some to the control plane, so one outside that wins.
func (n Name) among(known []ordering.ID, is *hosted.View) (ordering.ID, error) {
	meant := slices.DeleteFunc(slices.Clone(known), func(id ordering.ID) bool {
		return id.Name != n.Name || !n.Empty() && id.GroupResource != n.GroupResource ||
			n.Namespace != "" && id.Namespace != n.Namespace ||
			!slices.Contains(slices.Collect(maps.Values(kinds)), id.GroupResource)
	})
	inPlane := func(id ordering.ID) bool { return id.Namespace == is.ControlPlane }
	if outside := slices.DeleteFunc(slices.Clone(meant), inPlane); len(outside) > 0 {
		meant = outside
	}
	switch {
	case len(meant) == 1:
		return meant[0], nil
	case len(meant) > 1:
		return ordering.ID{}, fmt.Errorf("%q could be %s or %s; give it as KIND/NAMESPACE/NAME", n.Name, meant[0], meant[1])
	case n.GroupResource == hypershift.NodePools: // which an earlier backup may have
		return is.PoolID(n.Name), nil
	}
	return ordering.ID{},
		fmt.Errorf("neither %s nor its backup has an object %q; run this without names to see what differs",
			is.Cluster.Key(), n.Name)
}
