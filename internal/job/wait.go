package job

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// Pace says how a command waits.
type Pace struct {
	// Progress, if set, is told of each step, and at each poll of what is awaited.
	// It must be safe for concurrent use.
	Progress func(string)
	// Poll is the time between two looks. The default is a second. FirstPoll, if set, is a
	// shorter time to begin with, for an answer that usually comes at once.
	Poll, FirstPoll time.Duration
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
	pauses := wait.Backoff{Duration: cmp.Or(p.FirstPoll, p.Interval()), Factor: 1.5, Steps: math.MaxInt, Cap: p.Interval()}
	err := pauses.DelayFunc().Until(ctx, true, false, func(ctx context.Context) (bool, error) {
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

// Step is one part of a command. It must be safe to repeat.
type Step struct {
	Name string
	Run  func(context.Context) error
}

// Steps announces and does each step in turn. It returns the name of one that fails.
func (p Pace) Steps(ctx context.Context, steps ...Step) (failed string, err error) {
	for _, step := range steps {
		p.Say(step.Name)
		if err := p.Do(ctx, step.Run); err != nil {
			return step.Name, err
		}
	}
	return "", nil
}

// Await creates an object for Velero to work on, unless it exists, and then keeps it
// up to date until look has nothing left to wait for.
func (p Pace) Await(
	ctx context.Context, c client.Client, obj client.Object, look func(context.Context) (string, error),
) error {
	return p.Until(ctx, func(ctx context.Context) (_ string, err error) {
		known := obj.GetResourceVersion() != ""
		if !known {
			err = c.Create(ctx, obj)
		}
		if known || apierrors.IsAlreadyExists(err) {
			err = c.Get(ctx, client.ObjectKeyFromObject(obj), obj)
		}
		if err != nil {
			return "", fmt.Errorf("%s: %w", kube.Describe(obj), err)
		}
		return look(ctx)
	})
}

// Exists is the look for an Await that only creates, or reads once.
func Exists(context.Context) (waitingFor string, err error) { return "", nil }
