package etcd

import (
	"context"
	"errors"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

type failingCreate struct{ client.Client }

func (failingCreate) Create(context.Context, client.Object, ...client.CreateOption) error {
	return errors.New("no answer")
}

func TestRejectedRequestIsMadeAgainEvenByALaterPoll(t *testing.T) {
	r := Request{Backup: &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "nightly", UID: "uid"}}, ControlPlane: "plane", OperatorNamespace: "hypershift"}
	request := r.object(schema.FromAPIVersionAndKind(fixture.HyperShiftVersion, "HCPEtcdBackup"))
	request.Object["spec"] = map[string]any{"storage": "as it was"}
	request.Object["status"] = map[string]any{"conditions": []any{map[string]any{"type": "BackupCompleted", "status": "False", "reason": "BackupRejected"}}}
	credential := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
	credential.SetNamespace(r.OperatorNamespace)
	credential.SetName(r.Name())
	api := fakeapi.New(t, request, credential)
	r.Client = api.Client

	working := r.Client.Client
	r.Client.Client = failingCreate{working}
	if state, err := r.Poll(t.Context()); err == nil || state.Done || api.Live(request) != nil {
		t.Fatalf("with the request deleted and not yet created: %+v, %v", state, err)
	}
	r.Client.Client = working
	state, err := r.Poll(t.Context())
	if again := api.Live(request); err != nil || state.Done || again == nil || again.Object["status"] != nil || hypershift.String(again, "spec", "storage") != "as it was" {
		t.Fatalf("the next poll: %+v, %v, with the request %v", state, err, again)
	}

	// One that a person deletes stays deleted.
	api.Drop(request)
	if state, err := r.Poll(t.Context()); err != nil || !state.Done || !strings.Contains(state.Failure, "was deleted") || api.Live(credential) != nil {
		t.Errorf("after a deletion: %+v, %v", state, err)
	}
}
