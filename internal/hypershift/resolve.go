package hypershift

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/types"
)

// ErrUnknownCluster is wrapped by the error for a name that no cluster has.
var ErrUnknownCluster = errors.New("there is no hosted cluster")

// IsCalled reports whether a person who types NAME or NAMESPACE/NAME may mean the cluster.
func IsCalled(cluster types.NamespacedName, typed string) bool {
	return typed == cluster.Name || typed == cluster.String()
}

// Resolve returns the one cluster that NAME or NAMESPACE/NAME means.
func Resolve(typed string, known []types.NamespacedName) (types.NamespacedName, error) {
	known = slices.Compact(slices.SortedFunc(slices.Values(known), func(a, b types.NamespacedName) int {
		return cmp.Compare(a.String(), b.String())
	}))
	meant := slices.DeleteFunc(slices.Clone(known), func(c types.NamespacedName) bool { return !IsCalled(c, typed) })
	switch len(meant) {
	case 0:
		return types.NamespacedName{}, fmt.Errorf("%w %q%s", ErrUnknownCluster, typed, suggestCluster(typed, known))
	case 1:
		return meant[0], nil
	}
	return types.NamespacedName{}, fmt.Errorf("%q could be %s; give it as NAMESPACE/NAME", typed, joinNames(meant, " or "))
}

// suggestCluster names the clusters that are spelled most like what was typed.
func suggestCluster(typed string, known []types.NamespacedName) string {
	const shown, maxTypos = 3, 2
	if len(known) == 0 {
		return ", nor any other; check --context"
	}
	name := typed[strings.LastIndex(typed, "/")+1:]
	typos := func(c types.NamespacedName) int {
		// People also paste the control plane's namespace.
		return min(levenshtein.ComputeDistance(name, c.Name),
			levenshtein.ComputeDistance(name, ControlPlaneNamespace(c.Namespace, c.Name)))
	}
	fewest := typos(slices.MinFunc(known, func(a, b types.NamespacedName) int { return cmp.Compare(typos(a), typos(b)) }))
	if fewest <= maxTypos {
		nearest := slices.DeleteFunc(known, func(c types.NamespacedName) bool { return typos(c) > fewest })
		return "; did you mean " + joinNames(nearest[:min(len(nearest), shown)], " or ") + "?"
	}
	if len(known) > shown {
		return fmt.Sprintf(", only %s and %d more", joinNames(known[:shown], ", "), len(known)-shown)
	}
	return ", only " + joinNames(known, ", ")
}

func joinNames(clusters []types.NamespacedName, separator string) string {
	names := make([]string, len(clusters))
	for i, cluster := range clusters {
		names[i] = cluster.String()
	}
	return strings.Join(names, separator)
}
