package scope

import (
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Selection is the namespace and label filters of a Backup or Restore.
type Selection struct {
	Namespaces
	selectors []labels.Selector // any one must match; none means everything
}

// OfBackup returns a Backup's filters.
func OfBackup(b *velerov1.Backup) Selection {
	return newSelection(Namespaces{b.Spec.IncludedNamespaces, b.Spec.ExcludedNamespaces}, b.Spec.LabelSelector,
		b.Spec.OrLabelSelectors)
}

// OfRestore returns a Restore's filters.
func OfRestore(r *velerov1.Restore) Selection {
	return newSelection(Namespaces{r.Spec.IncludedNamespaces, r.Spec.ExcludedNamespaces}, r.Spec.LabelSelector,
		r.Spec.OrLabelSelectors)
}

func newSelection(namespaces Namespaces, one *metav1.LabelSelector, alternatives []*metav1.LabelSelector) Selection {
	s := Selection{Namespaces: namespaces}
	for _, selector := range append([]*metav1.LabelSelector{one}, alternatives...) {
		if selector == nil {
			continue
		}
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		if err != nil {
			parsed = labels.Nothing()
		}
		if parsed.Empty() {
			return Selection{Namespaces: namespaces}
		}
		s.selectors = append(s.selectors, parsed)
	}
	return s
}

// ByLabel reports whether labels matter to the selection.
func (s Selection) ByLabel() bool { return len(s.selectors) > 0 }

// SelectsLabels reports whether an object with these labels is selected.
func (s Selection) SelectsLabels(set map[string]string) bool {
	return !s.ByLabel() || slices.ContainsFunc(s.selectors, func(selector labels.Selector) bool {
		return selector.Matches(labels.Set(set))
	})
}
