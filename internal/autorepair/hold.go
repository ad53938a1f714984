package autorepair

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pause"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
)

// placeholderLabel is what a placeholder selects. No Machine has it.
const placeholderLabel = hypershift.Prefix + "placeholder"

// Held is a live MachineHealthCheck and its hold.
type Held struct {
	*unstructured.Unstructured
	State
}

// Off reports whether auto-repair is off because of the hold: not if the user
// had turned it off before, nor if someone has removed the pause since.
func (h Held) Off() bool { return Paused(h.Unstructured) && !h.WasPaused }

// Find returns the held MachineHealthChecks of a control-plane namespace, or of
// all namespaces if that is "".
func Find(ctx context.Context, c *kube.Client, controlPlane string) ([]Held, error) {
	checks, err := c.All(ctx, hypershift.MachineHealthChecks, controlPlane)
	var held []Held
	for _, check := range checks {
		if state := Of(check); state != nil {
			held = append(held, Held{check, *state})
		}
	}
	return held, err
}

// Hold turns off auto-repair for a hosted cluster. It is safe to run again.
//
// A pool that asks for auto-repair and has no MachineHealthCheck gets a paused
// placeholder. HyperShift writes its own spec into that and keeps the pause,
// whereas one that it created would act before anyone could pause it.
func Hold(ctx context.Context, c *kube.Client, controlPlane string, owner Owner, now time.Time) error {
	if err := addPlaceholders(ctx, c, controlPlane, owner, now); err != nil {
		return err
	}
	checks, err := c.All(ctx, hypershift.MachineHealthChecks, controlPlane)
	if err != nil {
		return err
	}
	for _, check := range checks {
		if state := Of(check); state != nil && state.Damaged != nil {
			return fmt.Errorf("%w; remove it, and %s too unless that pause is your own (%w)",
				state.Damaged, pause.ClusterAPI.Name, operation.ErrFinal)
		}
		if err := c.Edit(ctx, check, func(obj *unstructured.Unstructured) { Place(obj, owner, now) }); err != nil {
			return err
		}
	}
	return nil
}

func addPlaceholders(ctx context.Context, c *kube.Client, controlPlane string, owner Owner, now time.Time) error {
	kind, served, err := c.Kind(hypershift.MachineHealthChecks)
	if !served {
		return err
	}
	checks, err := c.All(ctx, hypershift.MachineHealthChecks, controlPlane)
	if err != nil {
		return err
	}
	sets, err := c.All(ctx, hypershift.MachineSets, controlPlane)
	if err != nil || len(sets) == 0 {
		return err
	}
	pools, err := c.All(ctx, hypershift.NodePools, "")
	if err != nil {
		return err
	}
	for _, obj := range pools {
		pool := hypershift.Pool{Unstructured: obj}
		exists := slices.ContainsFunc(checks, func(check *unstructured.Unstructured) bool {
			return check.GetName() == pool.GetName()
		})
		if exists || pool.ControlPlane() != controlPlane || !pool.AutoRepairs() || pool.GetDeletionTimestamp() != nil {
			continue
		}
		check := placeholder(pool, hypershift.String(sets[0], "spec", "clusterName"))
		check.SetGroupVersionKind(kind)
		Place(check, owner, now)
		if err := c.Create(ctx, check); err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("creating a paused MachineHealthCheck for NodePool %s/%s: %w", pool.GetNamespace(),
				pool.GetName(), err)
		}
	}
	return nil
}

func placeholder(pool hypershift.Pool, clusterName string) *unstructured.Unstructured {
	check := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{
		"clusterName": clusterName,
		"selector":    map[string]any{"matchLabels": map[string]any{placeholderLabel: "true"}},
	}}}
	check.SetNamespace(pool.ControlPlane())
	check.SetName(pool.GetName())
	kube.Annotate(check, hypershift.NodePoolAnnotation, pool.GetNamespace()+"/"+pool.GetName())
	return check
}

// IsPlaceholder reports whether a MachineHealthCheck was made by Hold and still
// awaits HyperShift's spec. Paused or not, it repairs nothing.
func IsPlaceholder(check *unstructured.Unstructured) bool {
	return hypershift.String(check, "spec", "selector", "matchLabels", placeholderLabel) != ""
}

// Lift ends this one hold, unless another owner has taken it over meanwhile.
func (h Held) Lift(ctx context.Context, c *kube.Client) error {
	if IsPlaceholder(h.Unstructured) {
		// If HyperShift has filled it since, this fails, and the caller comes again.
		return c.RemoveUnchanged(ctx, h.Unstructured)
	}
	return c.Edit(ctx, h.Unstructured, func(obj *unstructured.Unstructured) {
		if state := Of(obj); state != nil && state.Owner == h.Owner {
			Undo(obj)
		}
	})
}
