package undelete

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// Request says which objects are meant.
type Request struct {
	// Namespace is the guest's. Without one, a list is of all, and only cluster-scoped objects are put back.
	Namespace string
	// Picks and Selector, if set, narrow the choice.
	Picks    []Pick
	Selector labels.Selector
	// Overwrite replaces the live objects that are named. AllowEmptyVolumes lets a claim come back without its disk.
	Overwrite, AllowEmptyVolumes bool
}

// Pick is KIND or KIND/NAME, as kubectl takes it.
type Pick struct {
	kind schema.GroupResource
	Name string
}

// ParsePick reads one argument.
func ParsePick(typed string) (Pick, error) {
	kind, name, named := strings.Cut(strings.TrimSpace(typed), "/")
	if kind == "" || named && name == "" || strings.Contains(name, "/") {
		return Pick{}, fmt.Errorf("%q is not KIND or KIND/NAME", typed)
	}
	return Pick{schema.ParseGroupResource(strings.ToLower(kind)), name}, nil
}

func (p Pick) String() string { return strings.TrimSuffix(p.kind.String()+"/"+p.Name, "/") }

// IsOfNamespaces reports whether its kind is Namespace, in any spelling.
func (p Pick) IsOfNamespaces() bool {
	return slices.Contains([]string{"ns", "namespace", "namespaces"}, p.kind.String())
}

// isOf also takes the names that the guest gives a kind, such as deploy.
func (p Pick) isOf(kind schema.GroupVersionKind, served []kube.Resource) bool {
	if p.kind.Group != "" && kind.Group != p.kind.Group && !strings.HasPrefix(kind.Group, p.kind.Group+".") {
		return false
	}
	plural, singular := meta.UnsafeGuessKindToResource(kind)
	return p.kind.Resource == plural.Resource || p.kind.Resource == singular.Resource ||
		slices.ContainsFunc(served, func(r kube.Resource) bool {
			return r.Group == kind.Group && slices.Contains(r.Aliases, singular.Resource) &&
				(r.Resource == p.kind.Resource || slices.Contains(r.Aliases, p.kind.Resource))
		})
}

// chooser applies a Request, and remembers which of its picks have been found.
type chooser struct {
	Request
	served []kube.Resource
	found  map[Pick]bool
	// hasChosen says that any object was asked for.
	hasChosen bool
}

func newChooser(r Request, guest *kube.Client) (c *chooser, err error) {
	c = &chooser{Request: r, found: map[Pick]bool{}}
	if len(r.Picks) > 0 {
		c.served, err = guest.Resources()
	}
	return c, err
}

// keyText is in the key of every object that the Request can mean.
func (c *chooser) keyText() string {
	if slices.ContainsFunc(c.Picks, func(p Pick) bool { return p.Name != "" }) || c.Namespace == "" {
		return ""
	}
	return "/" + c.Namespace
}

func (c *chooser) isItsNamespace(e entry) bool { return e.Is("Namespace") && e.Name == c.Namespace }

// chooses reports whether an object is asked for, and whether by its name. anywhere takes in every namespace.
func (c *chooser) chooses(e entry, anywhere bool) (chosen, named bool) {
	inScope := e.Namespace == c.Namespace || anywhere && c.Namespace == "" || c.isItsNamespace(e)
	// Of an object that cannot be read, the labels may well match.
	if c.Selector != nil && e.unreadable == nil && !c.Selector.Matches(labels.Set(e.Labels)) {
		return false, false
	}
	for _, pick := range c.Picks {
		byName := pick.Name == e.Name && (inScope || e.Namespace == "")
		if (byName || pick.Name == "" && inScope) && pick.isOf(e.Kind, c.served) {
			c.found[pick], chosen, named = true, true, named || byName
		}
	}
	chosen = chosen || len(c.Picks) == 0 && inScope
	c.hasChosen = c.hasChosen || chosen
	return chosen, named
}

// lacking returns the parts of the Request that no object has matched.
func (c *chooser) lacking() (lacking []string) {
	for _, pick := range c.Picks {
		if !c.found[pick] {
			lacking = append(lacking, pick.String())
		}
	}
	switch {
	case c.hasChosen || len(lacking) > 0:
	case c.Selector != nil:
		return []string{"an object with the labels " + c.Selector.String()}
	case c.Namespace != "":
		return []string{"namespace " + c.Namespace}
	}
	return lacking
}
