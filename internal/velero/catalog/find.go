// Package catalog finds Velero's backups and fetches their files: with the storage
// location's own credential where that can be had, and else by a DownloadRequest.
package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	veleroclient "github.com/vmware-tanzu/velero/pkg/client"
	"github.com/vmware-tanzu/velero/pkg/label"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// oadpNamespace is where the OADP operator installs Velero.
const oadpNamespace = "openshift-adp"

// ErrNotFound is wrapped by the error for a name or a path that is no backup's.
var ErrNotFound = errors.New("there is no")

// Velero is a Velero installation, seen from outside. Once its fields are set,
// it is safe for concurrent use.
type Velero struct {
	Client client.Client
	// Bucket, unless nil, stands in for the Client: there is no management cluster.
	Bucket *objectstore.Location
	// Namespace is where Velero runs. If empty, every namespace is searched.
	Namespace string
	// CAFile and InsecureTLS apply to the object store, not the API server.
	CAFile      string
	InsecureTLS bool
	// Outside is as for a workstation in objectstore.
	Outside bool
	// StallTimeout bounds the wait for Velero's answer, and each pause in a download.
	StallTimeout time.Duration
	// KeepOpened has each file of a backup read once, and kept in memory.
	KeepOpened bool

	inPlugin bool
	opened   kube.Memo[string, *kept]
	// failures counts the downloads in a row that the object store has failed.
	failures atomic.Int32

	mu     sync.Mutex
	stores map[client.ObjectKey]*store
}

// ForgetLocations makes a process that runs for long see a new credential, or a
// store that answers again.
func (v *Velero) ForgetLocations() {
	v.mu.Lock()
	defer v.mu.Unlock()
	clear(v.stores)
}

// UseCLIConfig fills what is unset from where the velero CLI looks: its config
// file, and then VELERO_NAMESPACE.
func (v *Velero) UseCLIConfig() error {
	config, err := veleroclient.LoadConfig()
	if err != nil {
		return fmt.Errorf("reading ~/.config/velero/config.json: %w", err)
	}
	v.Namespace = cmp.Or(v.Namespace, config.Namespace(), os.Getenv("VELERO_NAMESPACE"))
	v.CAFile = cmp.Or(v.CAFile, config.CACertFile())
	return nil
}

// List returns the backups, newest first.
func (v *Velero) List(ctx context.Context) ([]velerov1.Backup, error) {
	list := v.listCluster
	if v.Bucket != nil {
		list = v.listBucket
	}
	all, err := list(ctx)
	slices.SortFunc(all, func(a, b velerov1.Backup) int {
		return cmp.Or(Started(&b).Compare(Started(&a)), cmp.Compare(b.Name, a.Name), cmp.Compare(a.Namespace, b.Namespace))
	})
	return all, err
}

func (v *Velero) listCluster(ctx context.Context) ([]velerov1.Backup, error) {
	var list velerov1.BackupList
	err := v.Client.List(ctx, &list, client.InNamespace(v.Namespace))
	if v.Namespace == "" && apierrors.IsForbidden(err) {
		// Many people may read Velero's namespace and no other.
		for _, namespace := range []string{velerov1.DefaultNamespace, oadpNamespace} {
			var some velerov1.BackupList
			if v.Client.List(ctx, &some, client.InNamespace(namespace)) == nil {
				list.Items, err = append(list.Items, some.Items...), nil
			}
		}
	}
	switch {
	case meta.IsNoMatchError(err):
		return nil, errors.New("this cluster has no Velero: it lacks the Backup CRD; check --context")
	case apierrors.IsForbidden(err) && v.Namespace == "":
		return nil, fmt.Errorf("listing backups: %w; name Velero's namespace with --velero-namespace", err)
	case err != nil:
		return nil, fmt.Errorf("listing backups: %w", err)
	case len(list.Items) == 0 && v.Namespace != "":
		return nil, v.checkNamespace(ctx)
	}
	return list.Items, nil
}

// checkNamespace tells a namespace with no Velero from a Velero with no backup
// yet. Whoever may not list storage locations gets the benefit of the doubt.
func (v *Velero) checkNamespace(ctx context.Context) error {
	var locations velerov1.BackupStorageLocationList
	if v.Client.List(ctx, &locations, client.InNamespace(v.Namespace)) != nil || len(locations.Items) > 0 {
		return nil
	}
	remedy := "check --context and --velero-namespace, or give Velero the bucket"
	if v.Client.List(ctx, &locations) == nil && len(locations.Items) > 0 {
		var namespaces []string
		for _, location := range locations.Items {
			namespaces = append(namespaces, location.Namespace)
		}
		slices.Sort(namespaces)
		remedy = "Velero is in " + report.Some(slices.Compact(namespaces)) + ": name it with --velero-namespace"
	}
	return fmt.Errorf("there is no backup and no storage location in namespace %s; %s", v.Namespace, remedy)
}

// Started is when the backup was taken. The object's creation time says only
// when Velero synced it to this cluster.
func Started(backup *velerov1.Backup) time.Time {
	if backup.Status.StartTimestamp != nil {
		return backup.Status.StartTimestamp.UTC()
	}
	return backup.CreationTimestamp.UTC()
}

// Find returns the backup of this name. It also knows the shortened form that
// Velero puts in a label.
func (v *Velero) Find(ctx context.Context, name string) (*velerov1.Backup, error) {
	if v.Bucket != nil {
		return v.findInBucket(ctx, name)
	}
	if v.Namespace != "" {
		backup := &velerov1.Backup{}
		if v.Client.Get(ctx, client.ObjectKey{Namespace: v.Namespace, Name: name}, backup) == nil {
			return backup, nil
		}
	}
	all, err := v.List(ctx)
	if err != nil {
		return nil, err
	}
	var found *velerov1.Backup
	var namespaces, newest []string
	for i, backup := range all {
		if len(newest) < 3 {
			newest = append(newest, backup.Name)
		}
		if backup.Name != name && label.GetValidName(backup.Name) != name {
			continue
		}
		found, namespaces = &all[i], append(namespaces, backup.Namespace)
		if backup.Namespace == velerov1.DefaultNamespace {
			return found, nil
		}
	}
	where := "in any namespace"
	if v.Namespace != "" {
		where = "in namespace " + v.Namespace
	}
	switch {
	case len(namespaces) == 1:
		return found, nil
	case len(namespaces) > 1:
		return nil, fmt.Errorf("there is a backup %q in each of %s; choose one with --velero-namespace", name,
			strings.Join(namespaces, ", "))
	case len(newest) == 0:
		return nil, fmt.Errorf("%w backup %q, nor any other, %s; check --context and --velero-namespace", ErrNotFound,
			name, where)
	}
	return nil, fmt.Errorf("%w backup %q %s; the newest are %s", ErrNotFound, name, where, strings.Join(newest, ", "))
}
