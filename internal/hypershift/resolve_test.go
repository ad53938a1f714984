package hypershift

import (
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestResolve(t *testing.T) {
	var known []types.NamespacedName
	for _, key := range []string{"eu/web", "clusters/prod", "clusters/prod", "clusters/prod-eu", "us/web"} {
		name, _ := ParseName(key)
		known = append(known, name)
	}
	for typed, want := range map[string]string{
		"prod":          "clusters/prod",
		"us/web":        "us/web",
		"web":           `"web" could be eu/web or us/web; give it as NAMESPACE/NAME`,
		"prdo":          `there is no hosted cluster "prdo"; did you mean clusters/prod?`,
		"cluster/prod":  `there is no hosted cluster "cluster/prod"; did you mean clusters/prod?`,
		"clusters-prod": `there is no hosted cluster "clusters-prod"; did you mean clusters/prod?`,
		"billing":       `there is no hosted cluster "billing", only clusters/prod, clusters/prod-eu, eu/web and 1 more`,
	} {
		name, err := Resolve(typed, known)
		got := name.String()
		if err != nil {
			got = err.Error()
		}
		if got != want || errors.Is(err, ErrUnknownCluster) != (want[0] == 't') {
			t.Errorf("%s: got %s", typed, got)
		}
	}
	if _, err := Resolve("prod", nil); !errors.Is(err, ErrUnknownCluster) {
		t.Errorf("with no cluster: %v", err)
	}
}
