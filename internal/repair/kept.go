package repair

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// What a repair replaces is kept in a Secret beside the HostedCluster, which owns it. No backup takes it.
const (
	keptLabel   = hypershift.Prefix + "replaced"
	keptVersion = 1
	keptKey     = "record"
)

// record is one change of a repair. It is written before the change.
type record struct {
	Version int         `json:"v"`
	ID      ordering.ID `json:"id"`
	Backup  string      `json:"backup"`
	Harm    string      `json:"harm,omitempty"`
	// Before is nil for an object that was missing. A NodePool that Velero brings back has no After either.
	Before *unstructured.Unstructured `json:"before,omitempty"`
	After  *unstructured.Unstructured `json:"after"`
	// Done is set once the whole repair is.
	Done bool `json:"done,omitempty"`
}

func (r record) isPool() bool { return r.ID.GroupResource == hypershift.NodePools && r.After == nil }

// keeper keeps one cluster's records.
type keeper struct {
	client  *kube.Client
	cluster hypershift.Cluster
}

func (k keeper) secretOf(id ordering.ID) *corev1.Secret {
	sum := sha256.Sum256([]byte(k.cluster.GetName() + "\n" + id.String()))
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: k.cluster.GetNamespace(),
		Name: fmt.Sprintf("hcpdr-replaced-%x", sum[:8])}}
}

func (k keeper) all(ctx context.Context) (records []record, err error) {
	var secrets corev1.SecretList
	err = k.client.List(ctx, &secrets, client.InNamespace(k.cluster.GetNamespace()),
		client.MatchingLabels{keptLabel: k.cluster.ControlPlane()})
	if err != nil {
		return nil, fmt.Errorf("listing what the last repair replaced: %w", err)
	}
	for _, secret := range secrets.Items {
		var r record
		// The parser's message could quote a value.
		if json.Unmarshal(secret.Data[keptKey], &r) != nil || r.Version > keptVersion || r.After == nil && !r.isPool() {
			return nil, fmt.Errorf("Secret %s/%s, which has what the last repair replaced, "+
				"is damaged or from a newer release; upgrade, or delete it",
				secret.Namespace, secret.Name)
		}
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b record) int { return a.ID.Compare(b.ID) })
	return records, nil
}

func (k keeper) save(ctx context.Context, r record) error {
	r.Version = keptVersion
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	secret := k.secretOf(r.ID)
	_, err = controllerutil.CreateOrUpdate(ctx, k.client, secret, func() error {
		secret.Labels = map[string]string{keptLabel: k.cluster.ControlPlane(), velerov1.ExcludeFromBackupLabel: "true"}
		secret.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: k.cluster.GetAPIVersion(), Kind: k.cluster.GetKind(), Name: k.cluster.GetName(),
				UID: k.cluster.GetUID()},
		}
		secret.Data = map[string][]byte{keptKey: text}
		return nil
	})
	if err != nil {
		return fmt.Errorf("keeping a copy of %s: %w", r.ID, err)
	}
	return nil
}

func (k keeper) forget(ctx context.Context, records []record) error {
	return kube.Do(records, func(r record) error { return client.IgnoreNotFound(k.client.Delete(ctx, k.secretOf(r.ID))) })
}
