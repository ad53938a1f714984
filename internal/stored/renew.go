package stored

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	sigsjson "sigs.k8s.io/json"
)

const job = "Job.batch"

// Fields of built-in kinds.
var (
	jobSelector, jobManualSelector = path{2, 4}, path{2, 5}
	jobTemplate, jobConditions     = path{2, 6}, path{3, 1}

	podNodeName, podEphemeralContainers, podPhase = path{2, 10}, path{2, 34}, path{3, 1}

	secretData, secretType             = path{2}, path{3}
	accountSecrets, accountPullSecrets = path{2}, path{3}

	servicePorts, portNodePort               = path{2, 1}, path{5}
	serviceIP, serviceIPs, serviceHealthPort = path{2, 3}, path{2, 18}, path{2, 12}
)

// JobLabels have a Job's UID, as its generated selector has.
var JobLabels = []string{"controller-uid", "batch.kubernetes.io/controller-uid"}

// Renew takes away what the API server and the controllers gave the object's earlier life. Its
// references to owners still have their old UIDs.
func (o *Object) Renew() error {
	o.UID, o.ResourceVersion, o.Generation, o.ManagedFields = "", "", 0, nil
	o.CreationTimestamp, o.DeletionTimestamp, o.DeletionGracePeriodSeconds = metav1.Time{}, nil, nil
	o.Finalizers = slices.DeleteFunc(o.Finalizers, func(name string) bool {
		return name == metav1.FinalizerDeleteDependents || name == metav1.FinalizerOrphanDependents
	})
	switch {
	case o.Is(CRD):
		return o.convertCRD()
	case o.Is("APIService.apiregistration.k8s.io"):
		o.Kind.Version = "v1" // which has the fields of the version that is stored
	case o.HasGeneratedSelector():
		o.renewJob()
	case o.Is("Pod"):
		o.cut(podNodeName, podEphemeralContainers)
		o.unannotate("k8s.ovn.org/pod-networks", "k8s.v1.cni.cncf.io/network-status")
	case o.Is("Secret") && secretType.text(o.message) == "kubernetes.io/service-account-token":
		o.cut(secretData)
		o.unannotate("kubernetes.io/service-account.uid")
	case o.Is("ServiceAccount"):
		o.renewAccount()
	case o.Is(Claim):
		o.unannotate("pv.kubernetes.io/bind-completed", BoundByController)
	case o.Is(Volume):
		o.cut(volumeClaim.to(4), volumeClaim.to(6)) // the claim's UID and resourceVersion
		o.unannotate(BoundByController)
	}
	return nil
}

func (o *Object) cut(paths ...path) {
	for _, p := range paths {
		o.message = p.rewrite(o.message, func([]byte) ([]byte, bool) { return nil, false })
	}
}

func (o *Object) unannotate(keys ...string) { deleteAll(o.Annotations, keys) }

func deleteAll(values map[string]string, keys []string) {
	for _, key := range keys {
		delete(values, key)
	}
}

// HasGeneratedSelector reports whether the API server writes the selector of a Job, from its UID.
func (o *Object) HasGeneratedSelector() bool {
	return o.Is(job) && jobManualSelector.text(o.message) != "\x01"
}

func (o *Object) renewJob() {
	deleteAll(o.Labels, JobLabels)
	o.cut(jobSelector)
	o.message = jobTemplate.to(metadata...).rewrite(o.message, func(old []byte) ([]byte, bool) {
		var template metav1.ObjectMeta
		if template.Unmarshal(old) != nil {
			return old, true
		}
		deleteAll(template.Labels, JobLabels)
		return encodeMetadata(&template, old), true
	})
}

// renewAccount drops the Secrets that OpenShift makes for an account, under random names.
func (o *Object) renewAccount() {
	o.unannotate("openshift.io/internal-registry-pull-secret-ref")
	for _, list := range []struct{ entries, name path }{{accountSecrets, path{3}}, {accountPullSecrets, path{1}}} {
		o.message = list.entries.rewrite(o.message, func(entry []byte) ([]byte, bool) {
			return entry, !strings.HasPrefix(list.name.text(entry), o.Name+"-dockercfg-")
		})
	}
}

// convertCRD turns the version that is stored into the one that is served. A field that our types lack is an error.
func (o *Object) convertCRD() error {
	if o.Kind.Version != "v1beta1" {
		return nil
	}
	var old apiextensionsv1beta1.CustomResourceDefinition
	if unknown, err := sigsjson.UnmarshalStrict(o.text, &old, sigsjson.DisallowUnknownFields); err != nil ||
		len(unknown) > 0 {
		return fmt.Errorf("it is stored in a form that this release cannot convert whole (%w)",
			errors.Join(append(unknown, err)...))
	}
	var internal apiextensions.CustomResourceDefinition
	var converted apiextensionsv1.CustomResourceDefinition
	err := apiextensionsv1beta1.Convert_v1beta1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(&old,
		&internal, nil)
	if err == nil {
		err = apiextensionsv1.Convert_apiextensions_CustomResourceDefinition_To_v1_CustomResourceDefinition(&internal,
			&converted, nil)
	}
	if err != nil {
		return err
	}
	o.Kind.Version, converted.Kind, converted.Status = "v1", o.Kind.Kind, apiextensionsv1.CustomResourceDefinitionStatus{}
	o.text, err = json.Marshal(converted)
	return err
}

var nodePortField = regexp.MustCompile(`^spec\.ports\[(\d+)]\.nodePort$`)

// Yield lets the API server choose a Service's address or port, given the field for which it refused the
// old one. It reports whether that has changed anything.
func (o *Object) Yield(field string) bool {
	before := o.message
	switch port := nodePortField.FindStringSubmatch(field); {
	case !o.Is("Service"):
	case strings.HasPrefix(field, "spec.clusterIP") && serviceIP.text(o.message) != "None":
		o.cut(serviceIP, serviceIPs)
	case field == "spec.healthCheckNodePort":
		o.cut(serviceHealthPort)
	case port != nil:
		i := -1
		o.message = servicePorts.rewrite(o.message, func(entry []byte) ([]byte, bool) {
			if i++; strconv.Itoa(i) == port[1] {
				entry = portNodePort.rewrite(entry, func([]byte) ([]byte, bool) { return nil, false })
			}
			return entry, true
		})
	}
	return !bytes.Equal(before, o.message)
}
