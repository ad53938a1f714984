package guest

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

const askTimeout = 15 * time.Second

// Node is one of the guest's Nodes.
type Node struct {
	corev1.Node
	// Renewed is when its kubelet last renewed its Lease, by the API server's clock.
	Renewed time.Time
}

// State is what can be learnt of a guest now.
type State struct {
	// Started is when the control plane last started: the start of the oldest of the
	// API server's Pods. It is zero if no kubelet has started one.
	Started time.Time
	// Asked is the guest's own time when it answered with Nodes. If it is zero, Err may say why.
	Asked time.Time
	Nodes []Node
	Err   error
}

// Ask looks at the API server's Pods, and asks a ready one for the Nodes. An error
// is the management cluster's: a guest that does not answer is a State.
func Ask(ctx context.Context, c *kube.Client, controlPlane string) (State, error) {
	started, ready, err := findAPIServer(ctx, c, controlPlane)
	state := State{Started: started}
	if ready != nil {
		state.Nodes, state.Asked, state.Err = askForNodes(ctx, c, client.ObjectKeyFromObject(ready))
	}
	return state, err
}

// findAPIServer returns the start of its oldest Pod, and one that is ready, or nil.
func findAPIServer(
	ctx context.Context, c *kube.Client, controlPlane string,
) (oldest time.Time, ready *unstructured.Unstructured, err error) {
	pods, err := c.All(ctx, hypershift.Pods, controlPlane, client.MatchingLabels{"app": "kube-apiserver"})
	for _, pod := range pods {
		started, unstarted := time.Parse(time.RFC3339, hypershift.String(pod, "status", "startTime"))
		if unstarted != nil || pod.GetDeletionTimestamp() != nil ||
			hypershift.String(pod, "status", "phase") == string(corev1.PodFailed) {
			continue
		}
		if oldest.IsZero() || started.Before(oldest) {
			oldest = started
		}
		if hypershift.ConditionOf(pod, "Ready").True() {
			ready = pod
		}
	}
	return oldest, ready, err
}

func askForNodes(ctx context.Context, c *kube.Client, pod client.ObjectKey) (nodes []Node, asked time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	server, err := connect(ctx, c, pod)
	if err != nil {
		return nil, time.Time{}, err
	}
	defer server.http.CloseIdleConnections()
	found, _, err := get[corev1.NodeList](ctx, server, "/api/v1/nodes")
	if err != nil {
		return nil, time.Time{}, err
	}
	leases, asked, err := get[coordinationv1.LeaseList](ctx, server,
		"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")
	if err != nil {
		return nil, time.Time{}, err
	}
	renewed := map[string]time.Time{}
	for _, lease := range leases.Items {
		// spec.renewTime is by the node's clock.
		for _, write := range lease.ManagedFields {
			if write.Time != nil && write.Time.After(renewed[lease.Name]) {
				renewed[lease.Name] = write.Time.Time
			}
		}
	}
	for _, node := range found.Items {
		nodes = append(nodes, Node{node, renewed[node.Name]})
	}
	return nodes, asked, nil
}
