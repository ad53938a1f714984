package fence

import (
	"strconv"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pause"
)

// field is one thing that a fence changes on an object, and the value that it gives it.
type field struct {
	pause.Field
	fenced *string
}

var (
	// A time would end by itself, and let two control planes run.
	pausedUntil = field{pause.Until, new("true")}
	paused      = field{pause.Cluster, new("true")}
	suspend     = field{pause.Spec("suspend", pause.IsTrue), new("true")}
	replicas    = field{pause.Spec("replicas", func(s string) int64 {
		n, _ := strconv.ParseInt(s, 10, 32)
		return n
	}), new("0")}

	// HyperShift lifts the Cluster's pause when it deletes a cluster, but not
	// this one, so the deletion hangs before it reaches an instance.
	pausedAnnotation = field{pause.ClusterAPI, new("true")}
	// With this a deletion takes the guest's volumes and load balancers along.
	cloudCleanup = field{pause.Annotation(hypershift.Group + "/cleanup-cloud-resources"), nil}
	// With these it takes the OIDC documents, which the other copy needs.
	awsDocuments = field{pause.Finalizer(hypershift.AWSOIDCFinalizer), nil}
	gcpDocuments = field{pause.Finalizer(hypershift.GCPOIDCFinalizer), nil}

	// Hive and the Assisted Installer run outside the control plane's namespace.
	preserveOnDelete = field{pause.Spec("preserveOnDelete", pause.IsTrue), new("true")}
	skipSpokeCleanup = field{pause.Annotation("agent.agent-install.openshift.io/skip-spoke-cleanup"), new("true")}

	// The finalizers go back in the reverse order of their removal.
	fields = []field{pausedUntil, paused, suspend, replicas, pausedAnnotation, cloudCleanup, gcpDocuments, awsDocuments,
		preserveOnDelete, skipSpokeCleanup}
)
