package actions

import (
	"errors"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

func TestWithNoAPIServerOnlyHyperShiftsItemsFail(t *testing.T) {
	w := newWorld(t)
	w.restores.connect = func() (*kube.Client, error) { return nil, errors.New("no kubeconfig") }
	if out := w.mustRestore(object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: key}}`)); out.skipped {
		t.Error("an application's Secret was skipped")
	}
	for _, text := range []string{
		`{apiVersion: v1, kind: Secret, metadata: {namespace: clusters-a, name: token-p-1, annotations: {hypershift.openshift.io/nodePool: clusters/p}}}`,
		`{apiVersion: hypershift.openshift.io/v1beta1, kind: NodePool, metadata: {namespace: clusters, name: p}}`,
	} {
		_, err := w.tryRestore(object(t, text))
		wantError(t, err, "is not restored", "no kubeconfig")
	}
}
