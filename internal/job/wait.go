package job

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// Pace says how a command waits.
type Pace struct {
	// Progress, if set, is told of each step, and at each poll of what is awaited.
	// It must be safe for concurrent use.
	Progress func(string)
	// Poll is the time between two looks. The default is a second.
	Poll time.Duration
}

// Interval returns the time between two looks.
func (p Pace) Interval() time.Duration { return cmp.Or(p.Poll, time.Second) }

// Say reports progress.
func (p Pace) Say(status string) {
	if p.Progress != nil {
		p.Progress(status)
	}
}

// About returns a Pace for one of several things that go on at once. It starts each
// status with the subject, and leaves out repeats. It is not safe for concurrent use.
func (p Pace) About(subject string) Pace {
	last := ""
	return Pace{Poll: p.Poll, Progress: func(status string) {
		if status != last {
			p.Say(subject + ": " + status)
		}
		last = status
	}}
}

// Until calls look until it has nothing left to wait for. It outlasts any fault
// that may pass, since an API server may well restart during a recovery.
func (p Pace) Until(ctx context.Context, look func(context.Context) (waitingFor string, err error)) error {
	last := ""
	err := wait.PollUntilContextCancel(ctx, p.Interval(), true, func(ctx context.Context) (bool, error) {
		waitingFor, err := look(ctx)
		switch {
		case err != nil && ctx.Err() == nil && kube.MayPass(err):
			last = "a request to succeed (" + err.Error() + ")"
			p.Say("will try again: " + err.Error())
			return false, nil
		case err != nil || waitingFor == "":
			return true, err
		}
		last = waitingFor
		p.Say("waiting for " + waitingFor)
		return false, nil
	})
	if err != nil && ctx.Err() != nil && last != "" {
		return fmt.Errorf("still waiting for %s: %w", last, context.Cause(ctx))
	}
	return err
}

// Do runs a step that is safe to repeat, and repeats it after a fault that may pass.
func (p Pace) Do(ctx context.Context, step func(context.Context) error) error {
	return p.Until(ctx, func(ctx context.Context) (string, error) { return "", step(ctx) })
}
