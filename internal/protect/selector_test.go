package protect

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestParseSelector(t *testing.T) {
	for text, want := range map[string]string{
		"tier=gold": "tier=gold", " tier == gold": "tier=gold", "tier in (gold)": "tier=gold", "tier=": "tier=",
		"z=1,a=2": "a=2,z=1", "tier in (tin,gold)": "tier in (gold,tin)", "tier!=tin": "tier notin (tin)",
		"backup,!test": "backup,!test", "a=1,a=2": "a=1,a in (2)",
	} {
		selector, err := ParseSelector(text)
		if got := metav1.FormatLabelSelector(selector); err != nil || got != want {
			t.Errorf("%q gives %q and %v, want %q", text, got, err, want)
		}
	}
	for _, text := range []string{"", " ", "size>3", "tier gold", "tier=a b"} {
		if selector, err := ParseSelector(text); err == nil {
			t.Errorf("%q gives %v", text, selector)
		}
	}
}
