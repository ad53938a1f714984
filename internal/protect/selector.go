package protect

import (
	"cmp"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

var operators = map[selection.Operator]metav1.LabelSelectorOperator{
	selection.Equals:       metav1.LabelSelectorOpIn,
	selection.DoubleEquals: metav1.LabelSelectorOpIn,
	selection.In:           metav1.LabelSelectorOpIn,
	selection.NotEquals:    metav1.LabelSelectorOpNotIn,
	selection.NotIn:        metav1.LabelSelectorOpNotIn,
	selection.Exists:       metav1.LabelSelectorOpExists,
	selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
}

// ParseSelector takes all that kubectl's -l does, but for < and >, which a Schedule cannot hold.
// Two spellings of one selector give the same result, and so the same Schedule.
func ParseSelector(text string) (*metav1.LabelSelector, error) {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil || len(requirements) == 0 {
		return nil, cmp.Or(err, errors.New("it is empty; for every cluster, give --all"))
	}
	selector := &metav1.LabelSelector{}
	for _, r := range requirements {
		operator, values := operators[r.Operator()], r.Values().List()
		switch _, taken := selector.MatchLabels[r.Key()]; {
		case operator == "":
			return nil, fmt.Errorf("a Schedule cannot select by %q", r.String())
		case operator == metav1.LabelSelectorOpIn && len(values) == 1 && !taken:
			selector.MatchLabels = labels.Merge(selector.MatchLabels, labels.Set{r.Key(): values[0]})
		default:
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: values})
		}
	}
	return selector, nil
}

// unlessFenced narrows a selector, which may be nil, to the clusters that are not fenced.
func unlessFenced(selector *metav1.LabelSelector) *metav1.LabelSelector {
	selector = cmp.Or(selector, &metav1.LabelSelector{}).DeepCopy()
	selector.MatchExpressions = append(selector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: hypershift.FencedLabel, Operator: metav1.LabelSelectorOpDoesNotExist})
	return selector
}
