package recovery

import (
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// manualSteps lists what a restore of a cluster leaves to a person. elsewhere
// says that it last ran on another management cluster.
func manualSteps(cluster hypershift.Cluster, elsewhere bool) []string {
	var steps, names []string
	for _, record := range records(cluster, nil, nil) {
		names = append(names, record.Name)
	}
	if len(names) > 0 {
		step := "Point " + report.Some(names) +
			" at the new addresses, which are printed as soon as they exist. The nodes rejoin only then."
		if elsewhere {
			step += " If external-dns keeps these records, first remove the old one's TXT owner records."
		}
		steps = append(steps, step)
	}
	// A fence's pause does not come back.
	if own := cluster.DeepCopy(); fence.Undo(own) == nil && hold.InEffect(own, time.Now()) {
		steps = append(steps, "The cluster comes back paused, as it was: spec.pausedUntil is "+
			hypershift.PausedUntil(own)+". Remove that to let it start.")
	}
	steps = append(steps, "If the guest's Prometheus is down after the restore, "+
		"HyperShift deletes the PersistentVolumeClaims in openshift-monitoring. Keep a copy if you need their data.")
	switch platform := cluster.Platform(); platform {
	case "AWS":
		steps = append(steps, "If the cluster's OIDC provider in IAM is gone, run `hypershift fix dr-oidc-iam`.")
		if elsewhere {
			steps = append(steps, "Once the API server answers, restart OVN in the guest: "+
				"`kubectl delete pods --all -n openshift-ovn-kubernetes`.")
		}
		if cluster.UsesPrivateLink() {
			steps = append(steps, "See that the AWSEndpointServices in "+cluster.ControlPlane()+
				" become available: private nodes reach the control plane through them.")
		}
	case "Agent":
		if elsewhere {
			steps = append(steps, "The Assisted Installer's database is not in the backup. "+
				"Download a new discovery image before you add hosts.")
		}
	case "Azure", "KubeVirt":
		if elsewhere {
			steps = append(steps, "HyperShift documents "+platform+" for restores to the same management cluster only. "+
				"See that this one has the same access to the infrastructure.")
		}
	}
	return steps
}
