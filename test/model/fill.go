package model

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// Fills is what the Pods of PretendToFill were told.
type Fills struct {
	mu   sync.Mutex
	urls map[string]string
}

// PretendToFill runs fixture.PretendToFill for some control planes until t ends.
func PretendToFill(t cluster.T, api *cluster.APIServer, controlPlanes ...string) *Fills {
	f := &Fills{urls: map[string]string{}}
	Repeat(t, "Pods that fill etcd", func(ctx context.Context) (err error) {
		for _, namespace := range controlPlanes {
			err = errors.Join(err, f.serve(ctx, api.Client, namespace))
		}
		return err
	})
	return f
}

func (f *Fills) serve(ctx context.Context, c client.Client, namespace string) error {
	var secret corev1.Secret
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "etcd-fill"}, &secret); err != nil {
		return client.IgnoreNotFound(err)
	}
	for line := range strings.Lines(string(secret.Data["curl.conf"])) {
		if quoted, found := strings.CutPrefix(strings.TrimSpace(line), "url = "); found {
			f.mu.Lock()
			f.urls[namespace], _ = strconv.Unquote(quoted)
			f.mu.Unlock()
		}
	}
	return fixture.PretendToFill(ctx, client.NewNamespacedClient(c, namespace))
}

// URL returns where a control plane's Pods were last told to fetch a snapshot, or "".
func (f *Fills) URL(controlPlane string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.urls[controlPlane]
}
