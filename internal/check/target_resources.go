package check

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

const installOperators = "install HyperShift and the platform's operators, in the versions that the source had, before the restore"

// neededGroups are the API groups, each with its subgroups, of what a hosted cluster and its nodes run on.
var neededGroups = []string{
	"", "apps", "batch", "rbac.authorization.k8s.io", "storage.k8s.io", "route.openshift.io",
	hypershift.Group, hypershift.ClusterAPIGroup,
	"agent-install.openshift.io", "hive.openshift.io", "metal3.io",
	"kubevirt.io", "k8s.cni.cncf.io", "secrets-store.csi.x-k8s.io", "openstack.k-orc.cloud",
}

// IsNeeded reports whether a hosted cluster cannot do without its objects of a resource.
// Any other is there for the management cluster's sake, as a scanner's reports are.
func IsNeeded(resource schema.GroupResource) bool {
	return slices.ContainsFunc(neededGroups, func(group string) bool {
		return strings.HasSuffix("."+resource.Group, "."+group)
	})
}

func isNeverRestored(resource schema.GroupResource) bool {
	_, oneShot := hypershift.OneShot[resource]
	return oneShot || resource.Resource == "events"
}

// unserved finds the cluster's resources that the target lacks, or has in other versions only.
func (t *target) unserved(v *hosted.View, version func(schema.GroupResource) string) (findings report.Findings, _ error) {
	for i, id := range v.Members {
		resource := id.GroupResource
		if isNeverRestored(resource) || i > 0 && v.Members[i-1].GroupResource == resource {
			continue
		}
		lacks, err := t.lacks(resource.WithVersion(version(resource)))
		if err != nil {
			return nil, err
		}
		objects := report.Plural(len(v.List(resource)), "object")
		switch {
		case lacks == "":
		case IsNeeded(resource):
			findings.Add(report.CRDMissing, resource.String(), lacks+", and the cluster has "+objects+" of it",
				installOperators)
		default:
			findings.Add(report.ObjectLeftOut, resource.String(), lacks+", so a restore leaves out "+objects,
				"the cluster runs without; to keep such objects, install their CRD before the restore")
		}
	}
	return findings, nil
}

// lacks returns "" for a resource that the target serves.
func (t *target) lacks(resource schema.GroupVersionResource) (string, error) {
	if _, served, err := t.client.Kind(resource.GroupResource()); !served {
		return "the target does not have this resource", err
	}
	if _, err := t.client.RESTMapper().KindsFor(resource); meta.IsNoMatchError(err) {
		return fmt.Sprintf("the target does not serve version %s of this resource", resource.Version), nil
	}
	return "", nil
}
