package job

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
)

var prod, stage = types.NamespacedName{Namespace: "clusters", Name: "prod"}, types.NamespacedName{Namespace: "clusters", Name: "stage"}

type terms = map[types.NamespacedName][]string

// work is its own plan.
type work struct {
	terms   terms
	refused []string
	run     func(context.Context) error
}

func (w *work) Terms() terms                           { return w.terms }
func (w *work) Plan(context.Context) (*work, error)    { return w, nil }
func (w *work) Run(ctx context.Context, _ *work) error { return w.run(ctx) }

func (w *work) Refuse(cluster types.NamespacedName, code report.Code, message, _ string) {
	delete(w.terms, cluster)
	w.refused = append(w.refused, cluster.Name+" "+string(code)+" "+message)
}

func TestOnlyWhatWasAgreedAndIsNotLockedGoesAhead(t *testing.T) {
	for want, c := range map[string]struct {
		now    []string
		locked bool
	}{
		"": {now: []string{"backup a"}},
		"prod PlanChanged has changed since the plan was shown. New in the plan: backup b": {now: []string{"backup b"}},
		"prod ClusterLocked is locked by move (run by ":                                    {now: []string{"backup a"}, locked: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			api := fakeapi.New(t)
			if c.locked {
				go func() {
					_ = Locker{Client: api.Client, Command: "move"}.Locked(t.Context(), prod, func(ctx context.Context) error { <-ctx.Done(); return nil })
				}()
				synctest.Wait()
			}
			ran := false
			w := &work{terms: terms{prod: c.now, stage: nil}, run: func(context.Context) error { ran = true; return nil }}
			agreed := &work{terms: terms{prod: {"backup a", "a warning that has gone"}, stage: nil}}
			_, err := Run(t.Context(), Locker{Client: api.Client, Command: "restore"}, w, agreed, time.Hour)
			if got := strings.Join(w.refused, ""); err != nil || !ran || !strings.HasPrefix(got, want) || (got == "") != (want == "") {
				t.Errorf("refused %q, want %q; the other cluster went ahead: %t; %v", got, want, ran, err)
			}
			if api.Get(t.Context(), leaseOf(stage), &coordinationv1.Lease{}) == nil {
				t.Error("a lock is left")
			}
		})
	}
}

func TestAKilledCommandsLockIsTakenOverWhateverItsClockSaid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, left := fakeapi.New(t), &coordinationv1.Lease{}
		left.Namespace, left.Name = prod.Namespace, leaseOf(prod).Name
		left.Spec.HolderIdentity, left.Spec.RenewTime = new("rollback"), &metav1.MicroTime{Time: time.Now().AddDate(1, 0, 0)}
		if err := api.Create(t.Context(), left); err != nil {
			t.Fatal(err)
		}
		start, said := time.Now(), ""
		locker := Locker{Client: api.Client, Pace: Pace{Progress: func(status string) { said = status }}}
		err := locker.Locked(t.Context(), prod, func(context.Context) error { return nil })
		if waited := time.Since(start); err != nil || waited < takeOverAfter || waited > 2*takeOverAfter || !strings.Contains(said, "held by rollback since") {
			t.Errorf("after %s of %q: %v", waited, said, err)
		}
	})
}

func TestAHolderThatLostItsLockStopsAndLeavesTheNewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, lease := fakeapi.New(t), &coordinationv1.Lease{}
		err := Locker{Client: api.Client}.Locked(t.Context(), prod, func(ctx context.Context) error {
			synctest.Wait()
			err := api.Get(ctx, leaseOf(prod), lease)
			lease.Spec.HolderIdentity = new("another")
			if err := errors.Join(err, api.Update(ctx, lease)); err != nil {
				return err
			}
			<-ctx.Done()
			return context.Cause(ctx)
		})
		if !errors.Is(err, ErrLockLost) || api.Get(t.Context(), leaseOf(prod), lease) != nil {
			t.Errorf("got %v, or the other's Lease is gone", err)
		}
	})
}

func TestAWaitOutlastsOnlyAFaultThatMayPass(t *testing.T) {
	final := errors.New("the data is damaged")
	answers := []error{syscall.ECONNREFUSED, nil, final, nil}
	err := Pace{Poll: time.Microsecond}.Until(t.Context(), func(context.Context) (_ string, err error) {
		err, answers = answers[0], answers[1:]
		return "more", err
	})
	if !errors.Is(err, final) || len(answers) != 1 {
		t.Errorf("got %v, with %d answers left", err, len(answers))
	}
}
