package restore

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Run is what one restore has read and seen so far. Nothing that a poll
// needs is here, and what a new process lacks it finds out again.
type Run struct {
	// Open reaches the backup's files.
	Open func(*kube.Client, *velerov1.Backup) Archive
	// Log takes what is about no one item.
	Log logrus.FieldLogger

	client  *kube.Client
	restore *velerov1.Restore
	// live is first read before Velero has created much, restored only for what
	// Velero has finished with, and polled only once every item is in.
	live, restored, polled *live.Live

	config   kube.Once[config.Config]
	source   kube.Once[*velerov1.Backup]
	location kube.Once[*objectstore.Location]
	served   kube.Once[bool]
	listed   kube.Once[[]catalog.ListedCluster]
	occupied onceWithBackoff[map[string]bool]
	users    onceWithBackoff[hosted.Owners]
	classes  kube.Once[map[string]string]
	copied   kube.Once[map[podVolume]bool]
	services kube.Once[[]*unstructured.Unstructured]
	unserved kube.Memo[schema.GroupVersionKind, bool]
	// pools have had their status seen to.
	pools kube.Memo[ordering.ID, struct{}]
	// labelled says, by namespace, whether it is labelled as a control plane.
	labelled map[string]bool
	// contents or refusal is set once the backup has been downloaded.
	contents contents
	refusal  error
	// unlisted says that Velero's list of the backup's objects could not be read.
	unlisted bool
	planes   map[string]*plane
	held     map[ordering.ID]bool
	begun    map[Operation]bool
	// archived holds the control planes of which an item has come by.
	archived map[string]bool
	// hosts maps the BareMetalHost of each Agent that has come by to its control plane.
	hosts map[ordering.ID]string
}

// onceWithBackoff is a kube.Once that keeps a failure for a while too, or every item
// would wait for the same one.
type onceWithBackoff[V any] struct {
	once   kube.Once[V]
	failed time.Time
	err    error
}

const failureKept = 30 * time.Second

func (o *onceWithBackoff[V]) Get(read func() (V, error)) (value V, err error) {
	if time.Since(o.failed) < failureKept {
		return value, o.err
	}
	if value, err = o.once.Get(read); err != nil {
		o.failed, o.err = time.Now(), err
	}
	return value, err
}

// NewRun returns a Run that has read nothing yet.
func NewRun(c *kube.Client, restore *velerov1.Restore) *Run {
	return &Run{
		client: c, restore: restore, live: live.NewLive(c), restored: live.NewLive(c), polled: live.NewLive(c),
		Log:    logrus.StandardLogger(),
		planes: map[string]*plane{}, held: map[ordering.ID]bool{}, labelled: map[string]bool{},
		begun: map[Operation]bool{}, archived: map[string]bool{}, hosts: map[ordering.ID]string{},
	}
}

func (r *Run) settings(ctx context.Context) (config.Config, error) {
	return r.config.Get(func() (config.Config, error) { return config.Load(ctx, r.client, r.restore.Namespace) })
}

func (r *Run) backup(ctx context.Context) (*velerov1.Backup, error) {
	return r.source.Get(func() (*velerov1.Backup, error) {
		return kube.Get[velerov1.Backup](ctx, r.client, r.restore.Namespace, r.restore.Spec.BackupName)
	})
}

func (r *Run) scope(ctx context.Context) (scope.Restore, error) {
	backup, err := r.backup(ctx)
	if err != nil {
		return scope.Restore{}, err
	}
	return scope.NewRestore(r.restore, backup), nil
}

func (r *Run) updates() bool {
	return r.restore.Spec.ExistingResourcePolicy == velerov1.PolicyTypeUpdate
}

func (r *Run) allowsNewNodes() bool {
	allowed, _ := config.ParseSwitch(r.restore.Annotations[hypershift.AllowNewNodesAnnotation])
	return allowed
}

// target returns where the restore puts an object.
func (r *Run) target(id ordering.ID) ordering.ID {
	if namespace, ok := r.restore.Spec.NamespaceMapping[id.Namespace]; ok {
		id.Namespace = namespace
	}
	return id
}

func (r *Run) maps(namespace string) bool {
	return r.target(ordering.ID{Namespace: namespace}).Namespace != namespace
}

// isControlPlane reports whether a namespace is a hosted cluster's. It costs one
// List, and one request for each namespace that Velero has created since. A
// mapped copy is no control plane: its cluster is refused.
func (r *Run) isControlPlane(ctx context.Context, namespace string) (bool, error) {
	if namespace == "" || r.maps(namespace) {
		return false, nil
	}
	if r.planes[namespace] != nil {
		return true, nil
	}
	if labelled, known := r.labelled[namespace]; known {
		return labelled, nil
	}
	namespaces, _ := r.live.Objects(ctx, hypershift.Namespaces, "") // the list only saves requests
	obj := namespaces[hosted.NamespaceID(namespace)]
	if obj == nil {
		var err error
		if obj, err = r.client.Find(ctx, hosted.NamespaceID(namespace)); obj == nil {
			return false, err
		}
	}
	r.labelled[namespace] = hasControlPlaneLabel(obj)
	return r.labelled[namespace], nil
}

func hasControlPlaneLabel(obj *unstructured.Unstructured) bool {
	return obj.GetLabels()[hypershift.ControlPlaneLabel] != ""
}
