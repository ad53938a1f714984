package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// storeGrace is how long after its upload a store may refuse to show a snapshot
// before that counts as final.
const storeGrace = 5 * time.Minute

// State is how far a Request has come.
type State struct {
	// Requested says that the HCPEtcdBackup exists.
	Requested bool
	Done      bool
	// Note is HyperShift's reason and message.
	Note string
	// Failure is set if it is Done and there is no usable snapshot.
	Failure string
	// URL is unsigned.
	URL string

	since time.Time
	// rejected is the request, if HyperShift has turned it down for a reason that may pass.
	rejected *unstructured.Unstructured
	// unseen says that the reason is that it did not find the credential.
	unseen bool
}

// State reads the HCPEtcdBackup. The error is only ever the API server's.
func (r Request) State(ctx context.Context) (State, error) {
	request, err := r.Client.Find(ctx, r.id())
	if err != nil {
		return State{}, err
	}
	if request == nil {
		return State{Done: true, Failure: r.id().String() + " was deleted before it had finished"}, nil
	}
	condition := hypershift.ConditionOf(request, "BackupCompleted")
	state := State{
		Requested: true,
		Note:      strings.TrimSuffix(cmp.Or(condition.Reason, "Waiting for HyperShift")+": "+condition.Message, ": "),
	}
	state.since, _ = time.Parse(time.RFC3339, condition.LastTransitionTime)
	// BackupInProgress and EtcdUnhealthy are False too, and not the end.
	switch {
	case condition.True():
		state.Done, state.URL = true, hypershift.String(request, "status", "snapshotURL")
		if state.URL == "" {
			state.Failure = fmt.Sprintf("%s succeeded without a snapshot URL (%s)", r.id(), state.Note)
		}
	case condition.Reason == "BackupRejected":
		state.rejected = request
	// Its operator reads Secrets from a cache. It has no reason of its own for this, but names the Secret.
	case condition.Reason == "BackupFailed" && strings.Contains(condition.Message, "Secret "+strconv.Quote(r.Name())):
		state.rejected, state.unseen = request, true
	case condition.Reason == "BackupFailed":
		state.Done, state.Failure = true, fmt.Sprintf("%s: %s", r.id(), state.Note)
	}
	return state, nil
}

// Poll is State, but asks again after a rejection, and at the end makes sure that
// the snapshot is in the store and removes the credential. After an error, poll again.
func (r Request) Poll(ctx context.Context) (State, error) {
	state, err := r.State(ctx)
	if err == nil && (state.rejected != nil || !state.Requested) {
		asked, err := r.askAgain(ctx, state)
		if asked || err != nil {
			return State{Requested: true, Note: strings.TrimPrefix(state.Note+". Asking again", ". ")}, err
		}
		failure := cmp.Or(state.Failure, r.id().String()+": "+state.Note)
		return State{Done: true, Note: state.Note, Failure: failure}, r.removeCredential(ctx)
	}
	if err != nil || !state.Done {
		return state, err
	}
	if err := r.removeCredential(ctx); err != nil || state.Failure != "" {
		return state, err
	}
	err = r.checkUpload(ctx, state.URL)
	if errors.Is(err, errUnusable) || errors.Is(err, objectstore.ErrNotFound) ||
		err != nil && time.Since(state.since) > storeGrace {
		state.Failure, err = err.Error(), nil
	}
	return state, err
}
