package catalog

import (
	"context"
	"errors"
	"fmt"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
)

// ErrNoAnswer is wrapped by the error for a request that Velero ignores.
var ErrNoAnswer = errors.New("Velero did not answer")

// ask leaves its request behind, as the velero CLI does. Velero deletes it soon.
func (v *Velero) ask(ctx context.Context, namespace string, request client.Object, answered func() bool) error {
	request.SetNamespace(namespace)
	request.SetName("hcp-dr-" + string(uuid.NewUUID()))
	silence := fmt.Errorf("%w within %s; check that it runs in namespace %s", ErrNoAnswer, v.StallTimeout, namespace)
	ctx, cancel := context.WithTimeoutCause(ctx, v.StallTimeout, silence)
	defer cancel()
	return job.Pace{FirstPoll: 25 * time.Millisecond}.Await(ctx, v.Client, request, func(context.Context) (string, error) {
		if answered() {
			return "", nil
		}
		return "an answer", nil
	})
}

func (v *Velero) signedURL(ctx context.Context, backup *velerov1.Backup, kind velerov1.DownloadTargetKind) (string, error) {
	request := &velerov1.DownloadRequest{
		Spec: velerov1.DownloadRequestSpec{Target: velerov1.DownloadTarget{Kind: kind, Name: backup.Name}},
	}
	err := v.ask(ctx, backup.Namespace, request, func() bool { return request.Status.DownloadURL != "" })
	if errors.Is(err, ErrNoAnswer) {
		err = fmt.Errorf("%w, and that storage location %s is Available; or copy the backup's folder from the bucket and name that",
			err, backup.Spec.StorageLocation)
	}
	return request.Status.DownloadURL, err
}

// Plugins asks the Velero in a namespace for its plugins, as `velero plugin get` does.
func (v *Velero) Plugins(ctx context.Context, namespace string) ([]velerov1.PluginInfo, error) {
	request := &velerov1.ServerStatusRequest{}
	err := v.ask(ctx, namespace, request, func() bool {
		return request.Status.Phase == velerov1.ServerStatusRequestPhaseProcessed
	})
	return request.Status.Plugins, err
}
