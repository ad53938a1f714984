//go:build e2e

package e2e

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// Earlier names, which only etcd_*.go still use.
var wantMessage, wantNoMessage, matching, archiveKey = expect.Message, expect.NoMessage, expect.Matching, cluster.KeyOf

func applyAll(t *testing.T, api *cluster.APIServer, clusters ...*fixture.Cluster) {
	api.Apply(t, clusters...)
}

func liveCopy(t *testing.T, api *cluster.APIServer, obj *unstructured.Unstructured) *unstructured.Unstructured {
	return api.Live(t, obj)
}

func mergePatch(t *testing.T, api *cluster.APIServer, obj *unstructured.Unstructured, patch string) {
	api.Patch(t, obj, patch)
}

func deleteAll(t *testing.T, api *cluster.APIServer, objects ...*unstructured.Unstructured) {
	api.Delete(t, objects...)
}
