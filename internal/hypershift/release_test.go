package hypershift

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestReleaseBefore(t *testing.T) {
	for _, tc := range []struct {
		guest, plane, planeImage string
		want                     bool
	}{
		{guest: "4.21.30", want: true},
		{guest: "4.9.0", want: true},
		{guest: "4.22.0"},
		{guest: "4.22.0-0.nightly-2026-01-01-000000"},
		{guest: "5.0.0"},
		{guest: "0.0.1-snapshot"},
		{},
		{guest: "4.21.3", plane: "4.22.1"},
		{guest: "4.22.1", plane: "4.21.3", want: true},
		{guest: "4.21.3", planeImage: "registry.example.com/release"},
	} {
		c := Cluster{&unstructured.Unstructured{Object: map[string]any{}}}
		_ = unstructured.SetNestedField(c.Object, tc.guest, "status", "version", "desired", "version")
		_ = unstructured.SetNestedField(c.Object, tc.plane, "status", "controlPlaneVersion", "desired", "version")
		_ = unstructured.SetNestedField(c.Object, tc.planeImage, "spec", "controlPlaneRelease", "image")
		if got := c.ReleaseBefore(4, 22); got != tc.want {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}
