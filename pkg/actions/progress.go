package actions

import (
	"errors"
	"strings"
	"time"

	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
)

// refusalGrace is how long an API server that has just started may go on
// refusing what it allows, while it loads its roles.
const refusalGrace = 2 * time.Second

// poll runs one poll. It reports a fault that can pass as "not done yet", as an
// error would fail the operation for good; one that cannot fails it now, and
// not when Velero's four hours are up.
func poll(once func() (operation.Progress, error)) velero.OperationProgress {
	progress, err := once()
	if apierrors.IsForbidden(err) {
		time.Sleep(refusalGrace)
		progress, err = once()
	}
	switch {
	case isFinal(err):
		progress = operation.Finished("Failed", err.Error()+"; fix that, and run it again")
	case err != nil:
		progress = operation.Pending("Will try again: " + err.Error())
	}
	if progress.Total == 0 {
		progress.Total = 1
		if progress.Done {
			progress.Completed = 1
		}
	}
	out := velero.OperationProgress{
		Completed: progress.Done, NCompleted: progress.Completed, NTotal: progress.Total, OperationUnits: progress.Units,
		Description: progress.Note, Updated: time.Now(),
	}
	if progress.Done {
		out.Err = strings.Join(progress.Failures, "\n")
	}
	return out
}

func isFinal(err error) bool {
	return errors.Is(err, operation.ErrFinal) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) ||
		apierrors.IsBadRequest(err) || apierrors.IsMethodNotSupported(err) || apierrors.IsRequestEntityTooLargeError(err)
}
