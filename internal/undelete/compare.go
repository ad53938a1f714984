package undelete

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

const pageSize = 2000

// version is what is kept of a live object, of which there may be a million.
type version struct {
	uid, marks           uint64
	generation, revision int64
	deleting             bool
}

// census lists each kind of the guest's once, when it is first asked for.
type census struct {
	guest *kube.Client
	// namespace, unless "", is the only one whose objects are asked for.
	namespace string
	seed      maphash.Seed
	kinds     map[schema.GroupKind]map[uint64]version
	findings  report.Findings
}

func newCensus(guest *kube.Client, namespace string) *census {
	return &census{
		guest: guest, namespace: namespace, seed: maphash.MakeSeed(), kinds: map[schema.GroupKind]map[uint64]version{},
	}
}

func (c *census) keyOf(of *metav1.ObjectMeta) uint64 {
	return maphash.String(c.seed, of.Namespace+"/"+of.Name)
}

func (c *census) versionOf(of *metav1.ObjectMeta) version {
	revision, _ := strconv.ParseInt(of.ResourceVersion, 10, 64) // etcd's, for every kind that it stores
	v := version{uid: maphash.Comparable(c.seed, of.UID), generation: of.Generation, revision: revision,
		deleting: of.DeletionTimestamp != nil}
	// No generation counts a change of labels or annotations.
	for _, marks := range []map[string]string{of.Labels, of.Annotations} {
		for key, value := range marks {
			v.marks += maphash.Comparable(c.seed, [...]string{key, value})
		}
	}
	return v
}

// live reports false for an object that the guest lacks, and known false if its kind could not be listed.
func (c *census) live(
	ctx context.Context, kind schema.GroupKind, of *metav1.ObjectMeta,
) (v version, exists, known bool, err error) {
	objects, listed := c.kinds[kind]
	if !listed {
		objects, err = c.list(ctx, kind)
		// An API of one kind may be down, as OpenShift's own can be. That hides no other.
		if _, answered := errors.AsType[*apierrors.StatusError](err); answered && !apierrors.IsUnauthorized(err) ||
			discovery.IsGroupDiscoveryFailedError(err) {
			c.findings.Add(report.GuestNotRead, kind.String(),
				fmt.Sprintf("could not be listed in the guest: %.300s", err), "mend that API, and run this again")
		} else if err != nil {
			return v, false, false, fmt.Errorf("listing the guest's %s: %w", kind, err)
		}
		c.kinds[kind] = objects
	}
	v, exists = objects[c.keyOf(of)]
	return v, exists, objects != nil, nil
}

func (c *census) list(ctx context.Context, kind schema.GroupKind) (map[uint64]version, error) {
	objects := map[uint64]version{}
	mapping, err := c.guest.RESTMapper().RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return objects, nil // they went with their CRD
	} else if err != nil {
		return nil, err
	}
	for next, more := "", true; more; {
		page := &metav1.PartialObjectMetadataList{}
		page.SetGroupVersionKind(mapping.GroupVersionKind.GroupVersion().WithKind(kind.Kind + "List"))
		err := c.guest.List(ctx, page, client.InNamespace(c.namespace), client.Limit(pageSize), client.Continue(next))
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		for i := range page.Items {
			objects[c.keyOf(&page.Items[i].ObjectMeta)] = c.versionOf(&page.Items[i].ObjectMeta)
		}
		next, more = page.Continue, page.Continue != ""
	}
	return objects, nil
}

// stateOf is "" if it cannot be told. A generation leaves out changes of status, and a revision does not.
func (c *census) stateOf(ctx context.Context, e entry) (State, error) {
	is, exists, known, err := c.live(ctx, e.Kind.GroupKind(), &e.ObjectMeta)
	switch was := c.versionOf(&e.ObjectMeta); {
	case !known:
		return "", err
	case !exists || is.deleting:
		return Gone, nil
	case e.unreadable == nil && is.uid != was.uid:
		return MadeAgain, nil
	case is.revision == e.revision, was.generation > 0 && is.generation == was.generation && is.marks == was.marks:
		return Same, nil
	}
	return Changed, nil
}

// List makes the Items of what has gone, been made again or changed since the data. It returns what Choose would.
func (w *Work) List(ctx context.Context, data Data) (lacking []string, err error) {
	chooser, err := newChooser(w.Request, w.Guest)
	if err != nil {
		return nil, err
	}
	w.Items, w.live = nil, newCensus(w.Guest, w.Namespace)
	err = data.each([]string{chooser.keyText()}, func(e entry) error {
		if chosen, _ := chooser.chooses(e, true); !chosen {
			return nil
		}
		state, err := w.live.stateOf(ctx, e)
		if state != "" && state != Same {
			it := newItem(e)
			if it.State, it.work = state, nil; e.unreadable != nil {
				it.Why = "cannot be recovered: " + e.unreadable.Error()
			}
			w.Items = append(w.Items, it)
		}
		return cmp.Or(err, ctx.Err())
	})
	w.Items, w.Findings = sortItems(w.Items), w.live.findings
	return chooser.lacking(), err
}
