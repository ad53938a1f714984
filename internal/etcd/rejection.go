package etcd

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// repeatAnnotation keeps a request on its credential between its deletion and
// its creation, so that the next poll can finish what this one could not.
const repeatAnnotation = hypershift.Prefix + "request-to-repeat"

// cacheGrace is how long HyperShift's operator may fail to see a new Secret. After
// that it is looking in another namespace.
const cacheGrace = 2 * time.Minute

// askAgain replaces a request that HyperShift rejected, as it does while another
// of the same cluster runs. It never looks at such a one again. With no such
// request, askAgain only finishes a replacement. It reports whether one now stands.
func (r Request) askAgain(ctx context.Context, state State) (bool, error) {
	credential, err := r.Client.Find(ctx, ordering.NewID(hypershift.Secrets, r.OperatorNamespace, r.Name()))
	if credential == nil ||
		state.unseen && state.rejected.GetCreationTimestamp().Sub(credential.GetCreationTimestamp().Time) > cacheGrace {
		return false, err
	}
	if rejected := state.rejected; rejected != nil {
		fresh := r.object(rejected.GroupVersionKind())
		fresh.Object["spec"] = rejected.Object["spec"]
		text, err := fresh.MarshalJSON()
		if err != nil {
			return false, err
		}
		if err := r.Client.Edit(ctx, credential, func(obj *unstructured.Unstructured) {
			kube.Annotate(obj, repeatAnnotation, string(text))
		}); err != nil {
			return false, err
		}
		if err := r.Client.Remove(ctx, r.id()); err != nil {
			return false, err
		}
	}
	// Whoever may edit that Secret must not make us create anything else.
	request := &unstructured.Unstructured{}
	if request.UnmarshalJSON([]byte(credential.GetAnnotations()[repeatAnnotation])) != nil ||
		ordering.IDOf(request) != r.id() {
		return false, nil
	}
	if err := r.Client.Create(ctx, request); err != nil {
		return false, fmt.Errorf("creating %s again: %w", r.id(), err)
	}
	return true, r.Client.Edit(ctx, credential, func(obj *unstructured.Unstructured) {
		kube.Unannotate(obj, repeatAnnotation)
	})
}
