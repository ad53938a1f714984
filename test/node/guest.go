//go:build linux

package node

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// Heartbeat does once, for each Node of a guest, what its kubelet does every ten seconds.
func Heartbeat(ctx context.Context, guest client.Client) error {
	var nodes corev1.NodeList
	err := guest.List(ctx, &nodes)
	for _, node := range nodes.Items {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name}}
		_, renewErr := controllerutil.CreateOrUpdate(ctx, guest, lease, func() error {
			// A node's own clock may be anything.
			lease.Spec.RenewTime = &metav1.MicroTime{Time: time.Now().AddDate(1, 0, 0)}
			return nil
		})
		err = errors.Join(err, renewErr, guest.Status().Update(ctx, &node))
	}
	return err
}

// StartKubelets has the guest's nodes report to its present API server, until t ends.
func (h *Hosted) StartKubelets(t cluster.T) {
	guest := h.Guest(t)
	model.Repeat(t, "the guest's kubelets", func(ctx context.Context) error {
		time.Sleep(time.Second)
		return Heartbeat(ctx, guest)
	})
}
