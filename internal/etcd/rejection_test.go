package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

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

func TestARequestWhoseCredentialHyperShiftHasNotYetSeenIsMadeAgain(t *testing.T) {
	r := Request{Backup: &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "nightly", UID: "uid"}}, ControlPlane: "plane", OperatorNamespace: "hypershift"}
	unseen := fmt.Sprintf("credential Secret %q not found in namespace %q", r.Name(), r.OperatorNamespace)
	for name, c := range map[string]struct {
		message string
		age     time.Duration
		again   bool
	}{
		"a new credential": {unseen, time.Second, true},
		"an old one":       {unseen, time.Hour, false},
		"another failure":  {"the Job failed", time.Second, false},
	} {
		request := r.object(schema.FromAPIVersionAndKind(fixture.HyperShiftVersion, "HCPEtcdBackup"))
		request.Object["spec"] = map[string]any{"storage": "as it was"}
		request.Object["status"] = map[string]any{"conditions": []any{map[string]any{"type": "BackupCompleted", "status": "False", "reason": "BackupFailed", "message": c.message}}}
		credential := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
		credential.SetNamespace(r.OperatorNamespace)
		credential.SetName(r.Name())
		request.SetCreationTimestamp(metav1.Now())
		credential.SetCreationTimestamp(metav1.NewTime(time.Now().Add(-c.age)))
		api := fakeapi.New(t, request, credential)
		r.Client = api.Client
		state, err := r.Poll(t.Context())
		if err != nil || state.Done == c.again || strings.Contains(state.Failure, c.message) == c.again || (api.Live(request).Object["status"] == nil) != c.again {
			t.Errorf("%s: %+v, %v", name, state, err)
		}
	}
}
