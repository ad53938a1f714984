package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Encoded is an object in bytes, as protobuf or JSON. No Go type of ours stands between it and the server.
type Encoded struct {
	Kind            schema.GroupVersionKind
	Namespace, Name string
	ContentType     string
	Body            []byte
	// Replace updates an object that exists, in place of creating one.
	Replace, DryRun bool
}

// Send writes an encoded object, and returns it as the server has it.
func (c *Client) Send(ctx context.Context, e Encoded) (*unstructured.Unstructured, error) {
	mapping, err := c.RESTMapper().RESTMapping(e.Kind.GroupKind(), e.Kind.Version)
	if err != nil {
		return nil, err
	}
	request := c.raw.Post()
	if e.Replace {
		request = c.raw.Put().Name(e.Name)
	}
	if e.DryRun {
		request = request.Param("dryRun", metav1.DryRunAll)
	}
	root := "/apis"
	if e.Kind.Group == "" {
		root = "/api"
	}
	result := request.AbsPath(root, e.Kind.Group, e.Kind.Version).NamespaceIfScoped(e.Namespace, e.Namespace != "").
		Resource(mapping.Resource.Resource).Param("fieldValidation", metav1.FieldValidationStrict).
		SetHeader("Content-Type", e.ContentType).SetHeader("Accept", runtime.ContentTypeJSON).Body(e.Body).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	answer, _ := result.Raw() // its error is the one above
	obj := &unstructured.Unstructured{}
	return obj, obj.UnmarshalJSON(answer)
}
