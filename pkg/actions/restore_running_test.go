package actions

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestNoFormerNodeEntersARunningCluster(t *testing.T) {
	for _, platform := range []fixture.Platform{fixture.AWS, fixture.Agent} {
		c := fixture.New(fixture.Options{Platform: platform})
		archived := archiveOf(t, true, c)
		_, infra := c.ProviderKinds()
		former := []*unstructured.Unstructured{c.All("Machine")[0], c.All(infra.Kind)[0], c.All("MachineSet")[0]}
		secret := c.Get("Secret", "hosted-ssh-key")
		for _, obj := range append(former, secret) {
			c.Remove(obj.GetKind(), obj.GetName())
		}
		w := newWorldServing(t, former, c.Objects)
		w.serve(archived...)
		if out := w.run(append(former, secret)); !slices.Equal(out.written, []ordering.ID{ordering.IDOf(secret)}) || len(out.errors) > 0 {
			t.Errorf("%s: %+v", platform, out)
		}
	}
}

func TestHyperShiftIsLeftToUploadTheOIDCDocumentsAgain(t *testing.T) {
	c := fixture.New(fixture.Options{})
	c.HostedCluster().SetFinalizers([]string{fixture.Finalizer, hypershift.AWSOIDCFinalizer, hypershift.GCPOIDCFinalizer})
	w := newWorldServing(t, c.Objects, c.All("Namespace"))
	w.serve(c.Objects...)
	if got := w.mustRestore(c.HostedCluster()).GetFinalizers(); !slices.Equal(got, []string{fixture.Finalizer}) {
		t.Errorf("a restored cluster has the finalizers %v", got)
	}
	w = worldOf(t, c)
	w.serve(c.Objects...)
	if got := w.mustRestore(c.HostedCluster()).GetFinalizers(); len(got) != 3 {
		t.Errorf("policy update would leave a live cluster the finalizers %v", got)
	}
}
