package stored

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// transient kinds come and go by themselves.
var transient = []string{
	"Event", "Event.events.k8s.io", "Lease.coordination.k8s.io", "Node", "CSINode.storage.k8s.io",
	"VolumeAttachment.storage.k8s.io",
	"CSIStorageCapacity.storage.k8s.io", "CertificateSigningRequest.certificates.k8s.io", "IPAddress.networking.k8s.io",
	"RangeAllocation",
	"OAuthAccessToken.oauth.openshift.io", "OAuthAuthorizeToken.oauth.openshift.io", "Image.image.openshift.io",
}

// remade kinds are made again by whatever controls them.
var remade = []string{
	"Pod", "ReplicaSet.apps", "ReplicationController", "ControllerRevision.apps", "EndpointSlice.discovery.k8s.io",
	"ResourceClaim.resource.k8s.io",
}

// IsTransient reports whether a controller makes the object, and would make it again.
func (o *Object) IsTransient() bool {
	controller := metav1.GetControllerOfNoCopy(o)
	switch {
	case o.Is(transient...), o.Name == "", controller != nil && o.Is(remade...):
		return true
	case o.Is(job):
		return controller != nil && controller.Kind == "CronJob"
	case o.Is(Claim): // that of an ephemeral volume
		return controller != nil && controller.Kind == "Pod"
	case o.Is("Endpoints"):
		return slices.ContainsFunc(o.ManagedFields, func(write metav1.ManagedFieldsEntry) bool {
			return write.Manager == "kube-controller-manager" || write.Manager == "kube-apiserver"
		})
	case o.Is("ConfigMap"):
		return o.Name == "kube-root-ca.crt" || o.Name == "openshift-service-ca.crt"
	case o.Is("Secret"):
		_, forAccount := o.Annotations["openshift.io/internal-registry-auth-token.service-account"]
		_, forOlderAccount := o.Annotations["openshift.io/token-secret.name"]
		_, forService := o.Annotations["service.beta.openshift.io/originating-service-name"]
		return forAccount || forOlderAccount || forService
	case o.IsDefaultAccount():
		return o.isBareAccount()
	case o.Is("RoleBinding.rbac.authorization.k8s.io"):
		return strings.Contains(o.Annotations["openshift.io/description"], "auto-managed by a controller")
	}
	return false
}

// IsDefaultAccount reports whether it is a ServiceAccount that a controller makes in every namespace.
func (o *Object) IsDefaultAccount() bool {
	return o.Is("ServiceAccount") && slices.Contains([]string{"default", "builder", "deployer"}, o.Name)
}

// isBareAccount reports whether nobody has added to a ServiceAccount.
func (o *Object) isBareAccount() bool {
	bare := o.Copy()
	bare.renewAccount()
	fields, _ := fieldsOf(bare.message)
	return len(fields) == 1 && len(bare.Labels)+len(bare.Annotations) == 0
}

// WouldRunAgain reports whether the object has done its work, and would do it again without its status.
func (o *Object) WouldRunAgain() bool {
	switch {
	case o.Is("Pod"):
		return slices.Contains([]string{"Succeeded", "Failed"}, podPhase.text(o.message))
	case o.Is(job):
		return slices.ContainsFunc(jobConditions.all(o.message), func(condition []byte) bool {
			kind, status := path{1}.text(condition), path{2}.text(condition)
			return status == "True" &&
				slices.Contains([]string{"Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"}, kind)
		})
	}
	return o.Is("Build.build.openshift.io")
}

// DefinedKind returns, of a CRD, the Kind.group that it defines, and else "".
func (o *Object) DefinedKind() string {
	if !o.Is(CRD) {
		return ""
	}
	return gjson.GetBytes(o.text, "spec.names.kind").Str + "." + gjson.GetBytes(o.text, "spec.group").Str
}

// IsData reports whether an operator would make the object anew, and empty, if it found its owner without it.
func (o *Object) IsData() bool { return o.Is(Claim, "Secret", "ConfigMap") }

// stages are the kinds that are created before all others, in order.
var stages = [][]string{
	{CRD, "Namespace"}, {Volume, "StorageClass.storage.k8s.io", "PriorityClass.scheduling.k8s.io"},
	// A Service gets its address before another is given that, and a token Secret is deleted without its account.
	{Claim, "Service", "ServiceAccount", "Role.rbac.authorization.k8s.io", "ClusterRole.rbac.authorization.k8s.io"},
	{"Secret", "ConfigMap"},
}

// Stage says how early an object is created.
func (o *Object) Stage() int {
	if i := slices.IndexFunc(stages, func(kinds []string) bool { return o.Is(kinds...) }); i >= 0 {
		return i
	}
	switch _, isWorkload := podSpecs[o.Kind.GroupKind().String()]; {
	case o.Is("ResourceQuota"): // which refuses everything until it has been counted
		return len(stages) + 2
	case isWorkload, !o.IsProtobuf():
		return len(stages) + 1
	}
	return len(stages)
}
