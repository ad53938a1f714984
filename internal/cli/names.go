package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// namespaceIsVeleros gives -n the meaning that it has to the velero CLI. Call
// it before open, in a command that was given no cluster's name.
func (c *connection) namespaceIsVeleros() {
	c.velero.Namespace = cmp.Or(c.velero.Namespace, c.overrides.Context.Namespace)
}

// checkClusterName refuses what is neither NAME nor NAMESPACE/NAME.
func checkClusterName(cmd *cobra.Command, arg string) error {
	_, full := hypershift.ParseName(arg)
	if _, bare := hypershift.ParseName("any/" + arg); !full && !bare {
		return usageError(cmd, fmt.Sprintf("%q is not the NAME or NAMESPACE/NAME of a HostedCluster", arg))
	}
	return nil
}

// clusterNames reads arguments that name hosted clusters, and asks no server.
// Beside a NAME, -n is the cluster's namespace, as it is to kubectl. Beside only
// NAMESPACE/NAME it can only be Velero's. Call it before open.
func (c *connection) clusterNames(cmd *cobra.Command, args []string) ([]string, error) {
	names, given := slices.Clone(args), c.overrides.Context.Namespace
	for i, arg := range args {
		if given != "" && !strings.Contains(arg, "/") {
			names[i] = given + "/" + arg
		}
		if err := checkClusterName(cmd, names[i]); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, given+"/") }) {
		c.namespaceIsVeleros()
	}
	return names, nil
}

// resolveCluster opens the connection and finds a live hosted cluster. A NAME is
// looked for in the context's namespace first, and then in all. With
// hypershift.ErrUnknownCluster, it still returns where the cluster would be.
func (c *connection) resolveCluster(cmd *cobra.Command, arg string) (ordering.ID, error) {
	names, err := c.clusterNames(cmd, []string{arg})
	if err == nil {
		err = c.open()
	}
	if err != nil {
		return ordering.ID{}, err
	}
	namespace, _, _ := c.config().Namespace() // open has reported a bad kubeconfig
	return c.findCluster(cmd.Context(), names[0], cmp.Or(namespace, "default"))
}

func (c *connection) findCluster(ctx context.Context, typed, contextNamespace string) (ordering.ID, error) {
	name, full := hypershift.ParseName(typed)
	if !full {
		name = types.NamespacedName{Namespace: contextNamespace, Name: typed}
	}
	id := ordering.NewID(hypershift.HostedClusters, name.Namespace, name.Name)
	// One request by name serves those who may not list every namespace.
	found, findErr := c.client.Find(ctx, id)
	if found != nil || findErr != nil && (full || !apierrors.IsForbidden(findErr)) {
		return id, findErr
	}
	live, err := c.client.AllMetadata(ctx, hypershift.HostedClusters, "")
	if apierrors.IsForbidden(err) {
		return id, cmp.Or(findErr,
			fmt.Errorf("%w %q, and you may not look in other namespaces", hypershift.ErrUnknownCluster, name))
	}
	if err != nil {
		return id, err
	}
	known := make([]types.NamespacedName, len(live))
	for i, cluster := range live {
		known[i] = types.NamespacedName{Namespace: cluster.GetNamespace(), Name: cluster.GetName()}
	}
	if name, err = hypershift.Resolve(typed, known); errors.Is(err, hypershift.ErrUnknownCluster) {
		return id, err
	}
	return ordering.NewID(hypershift.HostedClusters, name.Namespace, name.Name), err
}
