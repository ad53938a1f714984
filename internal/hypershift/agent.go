package hypershift

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// BoundTo returns the namespace of the ClusterDeployment that an Agent is
// bound to, or "". For a hosted cluster that is its control-plane namespace.
func BoundTo(agent *unstructured.Unstructured) string {
	return String(agent, "spec", "clusterDeploymentName", "namespace")
}

// MACs returns, in lower case, the hardware addresses that an Agent,
// BareMetalHost or NMStateConfig gives for its host.
func MACs(obj *unstructured.Unstructured) []string {
	macs := []string{String(obj, "spec", "bootMACAddress")}
	for _, nic := range append(Objects(obj, "status", "inventory", "interfaces"), Objects(obj, "spec", "interfaces")...) {
		macs = append(macs, String(nic, "macAddress"))
	}
	for i, mac := range macs {
		macs[i] = strings.ToLower(mac)
	}
	return slices.DeleteFunc(macs, func(mac string) bool { return mac == "" })
}

// SelectsNetworkConfig reports whether an InfraEnv builds an NMStateConfig
// into its image. An empty selector selects none.
func SelectsNetworkConfig(infraEnv *unstructured.Unstructured, config metav1.Object) bool {
	field, _, _ := unstructured.NestedMap(infraEnv.Object, "spec", "nmStateConfigLabelSelector")
	var selector metav1.LabelSelector
	if runtime.DefaultUnstructuredConverter.FromUnstructured(field, &selector) != nil {
		return false
	}
	parsed, err := metav1.LabelSelectorAsSelector(&selector)
	return err == nil && !parsed.Empty() && parsed.Matches(labels.Set(config.GetLabels()))
}
