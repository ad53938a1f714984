package model

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// Outcome is what the modelled controller does with an HCPEtcdBackup.
type Outcome int

// Unhealthy and Running last until the outcome is set again; the others are final.
const (
	Succeed Outcome = iota
	Unhealthy
	Running
	Fail
	Reject
	// SucceedWithoutURL is HyperShift failing to read its Job's last message.
	SucceedWithoutURL
	// SucceedElsewhere reports a URL and uploads nothing, as when HyperShift
	// writes to AWS and the location is another store.
	SucceedElsewhere
	// MissCredential is the operator's cache not yet having the request's Secret.
	MissCredential
)

// EtcdBackupOptions varies the HCPEtcdBackup controller.
type EtcdBackupOptions struct {
	// OperatorNamespace is created. The controller reads credentials there, and
	// serves only requests whose credential is or was there.
	OperatorNamespace string
	// Outcomes are by control-plane namespace. The default is Succeed.
	Outcomes map[string]Outcome
	// Snapshot returns what to upload. The default is a real snapshot of the API
	// server's own etcd, which can be tens of megabytes.
	Snapshot func(controlPlane string) []byte

	// Endpoint stands in for the cloud, which HCPEtcdBackup cannot name: an S3
	// server, or an Azure account.
	Endpoint string
	// Authority stands in for Entra ID, and HTTP trusts it and Endpoint.
	Authority string
	HTTP      *http.Client
}

// EtcdBackups stands in for HyperShift's HCPEtcdBackup controller and its Job.
// It uploads with the credential that the request names, and has no other.
type EtcdBackups struct {
	client client.Client
	opts   EtcdBackupOptions

	mu       sync.Mutex
	outcomes map[string]Outcome
	mine     map[types.UID]bool
	uploads  map[string][]byte
}

// StartEtcdBackups runs the controller until t ends.
func StartEtcdBackups(t cluster.T, api *cluster.APIServer, opts EtcdBackupOptions) *EtcdBackups {
	t.Helper()
	api.CreateNamespace(t, opts.OperatorNamespace)
	if opts.Snapshot == nil {
		opts.Snapshot = func(string) []byte { return api.EtcdSnapshot(t) }
	}
	e := &EtcdBackups{client: api.Client, opts: opts, outcomes: map[string]Outcome{}, mine: map[types.UID]bool{}, uploads: map[string][]byte{}}
	for controlPlane, outcome := range opts.Outcomes {
		e.Set(controlPlane, outcome)
	}
	Repeat(t, "HCPEtcdBackup controller", e.round)
	return e
}

// Set changes the outcome of a control plane's unfinished and later requests.
func (e *EtcdBackups) Set(controlPlane string, outcome Outcome) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.outcomes[controlPlane] = outcome
}

// Uploaded returns the last snapshot that was uploaded for a control plane.
func (e *EtcdBackups) Uploaded(controlPlane string) []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.uploads[controlPlane]
}

// Requests returns the HCPEtcdBackups in a namespace, or in all if that is "".
func (e *EtcdBackups) Requests(ctx context.Context, namespace string) ([]unstructured.Unstructured, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(schema.FromAPIVersionAndKind(fixture.HyperShiftVersion, "HCPEtcdBackupList"))
	err := e.client.List(ctx, list, client.InNamespace(namespace))
	return list.Items, err
}

func (e *EtcdBackups) round(ctx context.Context) error {
	requests, err := e.Requests(ctx, "")
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range requests {
		busy := slices.ContainsFunc(requests, func(other unstructured.Unstructured) bool {
			return other.GetNamespace() == requests[i].GetNamespace() && requestReason(&other) == "BackupInProgress"
		})
		err = errors.Join(err, client.IgnoreNotFound(e.serve(ctx, &requests[i], busy)))
	}
	return err
}

func requestReason(request *unstructured.Unstructured) (reason string) {
	if conditions, _, _ := unstructured.NestedSlice(request.Object, "status", "conditions"); len(conditions) > 0 {
		reason, _ = conditions[0].(map[string]any)["reason"].(string)
	}
	return reason
}

// serve takes one step. busy says that a Job runs for the request's control plane.
func (e *EtcdBackups) serve(ctx context.Context, request *unstructured.Unstructured, busy bool) error {
	was := requestReason(request)
	if was == "BackupSucceeded" || was == "BackupFailed" || was == "BackupRejected" {
		return nil
	}
	to := destinationOf(request)
	var secret corev1.Secret
	secretErr := e.client.Get(ctx, client.ObjectKey{Namespace: e.opts.OperatorNamespace, Name: to.field("credentials", "name")}, &secret)
	if secretErr != nil && !e.mine[request.GetUID()] {
		return client.IgnoreNotFound(secretErr) // another test's
	}
	e.mine[request.GetUID()] = true

	controlPlane, key := request.GetNamespace(), fmt.Sprintf("%s/%d.db", to.field("keyPrefix"), time.Now().Unix())
	reason, message, status := "BackupSucceeded", "The snapshot is uploaded", map[string]any{}
	outcome := e.outcomes[controlPlane]
	if busy && was != "BackupInProgress" && outcome != Unhealthy {
		outcome = Reject
	}
	switch outcome {
	case Unhealthy:
		reason, message = "EtcdUnhealthy", "Not every etcd replica is ready"
	case Running:
		reason, message = "BackupInProgress", "The Job is running"
	case Fail:
		reason, message = "BackupFailed", "The Job passed its deadline"
	case MissCredential:
		reason, message = "BackupFailed", fmt.Sprintf("credential Secret %q not found in namespace %q", secret.Name, secret.Namespace)
	case Reject:
		reason, message = "BackupRejected", "Another Job is active for this control plane"
	case SucceedWithoutURL:
	case SucceedElsewhere:
		status["snapshotURL"] = to.url(key)
	case Succeed:
		snapshot := e.opts.Snapshot(controlPlane)
		if err := errors.Join(secretErr, e.upload(ctx, to, secret.Data["credentials"], key, snapshot)); err != nil {
			reason, message = "BackupFailed", err.Error()
			break
		}
		e.uploads[controlPlane], status["snapshotURL"] = snapshot, to.url(key)
	}
	if reason == was {
		return nil
	}
	condition := fixture.Condition("BackupCompleted", reason == "BackupSucceeded")
	condition["reason"], condition["message"], condition["lastTransitionTime"] = reason, message, time.Now().UTC().Format(time.RFC3339)
	status["conditions"] = []any{condition}
	request.Object["status"] = status
	return e.client.Status().Update(ctx, request)
}

// Repeat runs a controller's rounds until t ends. If t fails, it logs the last
// error: a conflict or the like is only a reason for the next round.
func Repeat(t cluster.T, name string, round func(context.Context) error) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var last error
	t.Cleanup(func() {
		cancel()
		running.Wait()
		if t.Failed() && last != nil {
			t.Logf("the modelled %s: %v", name, last)
		}
	})
	running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(200 * time.Millisecond):
				if err := round(ctx); err != nil && ctx.Err() == nil {
					last = err
				}
			}
		}
	})
}
