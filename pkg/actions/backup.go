package actions

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

type backupHandler func(*backupRun, context.Context, *backupItem) error

var backupHandlers = map[schema.GroupResource]backupHandler{
	hypershift.HostedClusters:         (*backupRun).hostedCluster,
	hypershift.HostedControlPlanes:    (*backupRun).controlPlane,
	hypershift.PersistentVolumeClaims: (*backupRun).claim,
	hypershift.PersistentVolumes:      (*backupRun).volume,
	hypershift.DataVolumes:            (*backupRun).needless,
	hypershift.VolumeSnapshots:        (*backupRun).volumeSnapshot,
}

// backupItem is the copy of one object that goes into the archive, and what we
// ask of Velero for it.
type backupItem struct {
	*unstructured.Unstructured
	id ordering.ID
	// A warning here counts in the Backup's status, and an error makes it
	// PartiallyFailed.
	log logrus.FieldLogger

	additional []ordering.ID
	steps      []step
	// again is fetched and archived once more when the steps are done.
	again []ordering.ID
}

// add asks for more items whatever the Backup's filters say.
func (it *backupItem) add(ids ...ordering.ID) {
	if len(ids) > 0 {
		it.additional = append(it.additional, ids...)
		kube.Annotate(it, velerov1.MustIncludeAdditionalItemAnnotation, "true")
	}
}

// leaveOut keeps the item out of the archive; returning nil would not. Velero
// before 1.18.1 archives it all the same, and then our mark stops its restore.
func (it *backupItem) leaveOut(why string) {
	kube.Annotate(it, velerov1.SkipFromBackupAnnotation, "true")
	kube.Annotate(it, hypershift.SkippedAnnotation, why)
}

type backupAction struct {
	environment
	log  logrus.FieldLogger
	runs *backupRuns
}

func (*backupAction) Name() string { return actionName }

func (*backupAction) AppliesTo() (velero.ResourceSelector, error) {
	return velero.ResourceSelector{IncludedResources: resourceNames(backupHandlers)}, nil
}

func (a *backupAction) Execute(item runtime.Unstructured, backup *velerov1.Backup) (runtime.Unstructured, []velero.ResourceIdentifier, string, []velero.ResourceIdentifier, error) {
	return a.execute(item, backup, backupHandlers)
}

// execute logs errors: returning one would drop the item, and whatever asked for it.
func (a *backupAction) execute(item runtime.Unstructured, backup *velerov1.Backup, handlers map[schema.GroupResource]backupHandler) (runtime.Unstructured, []velero.ResourceIdentifier, string, []velero.ResourceIdentifier, error) {
	obj := &unstructured.Unstructured{Object: item.UnstructuredContent()}
	it := &backupItem{Unstructured: obj, id: ordering.IDOf(obj)}
	it.log = a.log.WithFields(itemFields(it.id))
	handle := handlers[it.id.GroupResource]
	if handle == nil {
		return item, nil, "", nil, nil
	}
	err := a.call(itemTimeout, func(ctx context.Context, c *kube.Client) error {
		return handle(a.runs.of(backup, c, a.csi), ctx, it)
	})
	switch {
	case errors.Is(err, errKeepFirstCopy):
		return nil, nil, "", nil, err
	case err != nil && it.id.Group == hypershift.Group:
		it.log.Errorf("%s %s/%s: %v. The backup may lack parts of this cluster; take another.", obj.GetKind(), it.id.Namespace, it.id.Name, err)
	case err != nil:
		// Whose it is may be what we failed to learn, and an ordinary backup must not suffer.
		it.log.Infof("Keeping %s as it is: %v", it.id, err)
	}
	return obj, identifiers(it.additional), operationID(it.steps...), identifiers(it.again), nil
}

func (a *backupAction) Progress(id string, backup *velerov1.Backup) (velero.OperationProgress, error) {
	s, err := backupStep(id)
	if err != nil {
		return velero.OperationProgress{}, err
	}
	progress := finished("Nothing to wait for")
	if s.verb == stepSnapshot {
		err = a.call(pollTimeout, func(ctx context.Context, c *kube.Client) (err error) {
			progress, err = pollSnapshot(ctx, snapshotRequest(c, backup, s))
			return err
		})
	}
	if err != nil {
		return pending(fmt.Sprintf("Will try again: %v", err)), nil
	}
	return progress, nil
}

func (a *backupAction) Cancel(id string, backup *velerov1.Backup) error {
	s, err := backupStep(id)
	if err != nil || s.verb != stepSnapshot {
		return err
	}
	return a.call(pollTimeout, func(ctx context.Context, c *kube.Client) error {
		return snapshotRequest(c, backup, s).Cancel(ctx)
	})
}

func backupStep(id string) (step, error) {
	steps, err := parseOperation(id)
	if err != nil || len(steps) != 1 || steps[0].verb != stepSnapshot && steps[0].verb != stepKeep {
		return step{}, unknownOperation(id)
	}
	return steps[0], nil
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
