package actions

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/backup"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

type backupAction struct {
	environment
	log  logrus.FieldLogger
	runs *backupRuns
}

type backupPass struct {
	uid        types.UID
	finalizing bool
}

// backupRuns is shared by a process's actions and by Velero's workers.
type backupRuns = kube.Memo[backupPass, *backup.Run]

func (*backupAction) Name() string { return actionName }

func (*backupAction) AppliesTo() (velero.ResourceSelector, error) {
	return velero.ResourceSelector{IncludedResources: resourceNames(backup.Resources()...)}, nil
}

// within calls f with the state of this pass of the backup.
func (a *backupAction) within(b *velerov1.Backup, timeout time.Duration, f func(context.Context, *backup.Run) error) error {
	return a.call(timeout, func(ctx context.Context, c *kube.Client) error {
		run, _ := a.runs.Get(backupPass{b.UID, backup.Finalizing(b)}, func() (*backup.Run, error) {
			return backup.NewRun(c, b), nil
		})
		return f(ctx, run)
	})
}

// Execute logs errors: returning one would drop the item, and whatever asked for it.
func (a *backupAction) Execute(
	item runtime.Unstructured, b *velerov1.Backup,
) (runtime.Unstructured, []velero.ResourceIdentifier, string, []velero.ResourceIdentifier, error) {
	obj := &unstructured.Unstructured{Object: item.UnstructuredContent()}
	it := &backup.Item{Unstructured: obj, ID: ordering.IDOf(obj)}
	it.Log = a.log.WithFields(itemFields(it.ID))
	err := a.within(b, itemTimeout, func(ctx context.Context, run *backup.Run) error { return run.Handle(ctx, it) })
	switch {
	case errors.Is(err, backup.ErrKeepFirstCopy):
		return nil, nil, "", nil, err
	case err != nil && it.ID.Group == hypershift.Group:
		it.Log.Errorf("%s %s/%s: %v. The backup may lack parts of this cluster; take another.",
			obj.GetKind(), it.ID.Namespace, it.ID.Name, err)
	case err != nil:
		// Whose it is may be what we failed to learn, and an ordinary backup must not suffer.
		it.Log.Infof("Keeping %s as it is: %v", it.ID, err)
	}
	return obj, identifiers(it.Additional), backupOperationID(it.Operation), identifiers(it.Again), nil
}

func (a *backupAction) Progress(id string, b *velerov1.Backup) (velero.OperationProgress, error) {
	op, err := parseBackupOperation(id)
	if err != nil {
		return velero.OperationProgress{}, err
	}
	return poll(func() (progress operation.Progress, err error) {
		err = a.within(b, pollTimeout, func(ctx context.Context, run *backup.Run) (err error) {
			progress, err = op.Poll(ctx, run)
			return err
		})
		return progress, err
	}), nil
}

func (a *backupAction) Cancel(id string, b *velerov1.Backup) error {
	op, err := parseBackupOperation(id)
	if err != nil {
		return err
	}
	return a.within(b, pollTimeout, op.Cancel)
}

// etcdPodAction is the backup action for etcd's Pods.
type etcdPodAction struct{ *backupAction }

func (etcdPodAction) Name() string { return etcdPodActionName }

func (etcdPodAction) AppliesTo() (velero.ResourceSelector, error) {
	return velero.ResourceSelector{
		IncludedResources: resourceNames(hypershift.Pods), LabelSelector: "app=" + hypershift.EtcdName,
	}, nil
}

// itemFields must all be strings: Velero's log hook asserts that unchecked.
func itemFields(id ordering.ID) logrus.Fields {
	return logrus.Fields{"resource": id.GroupResource.String(), "namespace": id.Namespace, "name": id.Name}
}

func identifiers(ids []ordering.ID) []velero.ResourceIdentifier {
	var out []velero.ResourceIdentifier
	for _, id := range ids {
		out = append(out, velero.ResourceIdentifier(id))
	}
	return out
}
