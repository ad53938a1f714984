package hypershift

import "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

// AutoRepairs reports whether HyperShift gives the pool a MachineHealthCheck,
// named as the pool, once it has ignited.
func (p Pool) AutoRepairs() bool {
	asked, _, _ := unstructured.NestedBool(p.Object, "spec", "management", "autoRepair")
	_, scaled := p.Scaler()
	return asked && scaled
}
