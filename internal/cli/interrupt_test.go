//go:build unix

package cli

import (
	"context"
	"syscall"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery"
)

type planning func(context.Context)

func (p planning) Plan(ctx context.Context) (*recovery.Result, error) {
	p(ctx)
	return &recovery.Result{}, nil
}

func (planning) Run(context.Context, *recovery.Result) error { return nil }

func TestAnInterruptLetsAPlanCleanUpAndEndsTheCommand(t *testing.T) {
	cleanedUp := false
	_, err := firstPlan(t.Context(), planning(func(ctx context.Context) {
		_ = syscall.Kill(syscall.Getpid(), syscall.SIGTERM)
		<-ctx.Done()
		cleanedUp = true
	}))
	if err == nil || !cleanedUp {
		t.Errorf("the plan returned %v, and cleaned up: %t", err, cleanedUp)
	}
}

func TestWhatAPlanHasOpenedOutlivesIt(t *testing.T) {
	var opened context.Context
	if _, err := firstPlan(t.Context(), planning(func(ctx context.Context) { opened = ctx })); err != nil || opened.Err() != nil {
		t.Errorf("the plan returned %v, and its context has ended with %v", err, opened.Err())
	}
}
