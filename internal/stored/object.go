// Package stored reads an object as a guest's etcd has it, and prepares it to be created again.
//
// The guest may be newer than our Go types, and a round trip through those would drop fields. So only the
// metadata is decoded. The few other changes are made by field number, and every other byte stays.
// It is pure: no client, no clock and no file.
package stored

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// protobufMagic starts a built-in object. A custom resource is JSON.
	protobufMagic = "k8s\x00"
	// lastMetadataField is the last that our ObjectMeta knows.
	lastMetadataField = 17
)

// metadata is field 1 of every stored kind, and of a Pod template.
var metadata = path{1}

// The fields of runtime.Unknown, whose own decoder would copy the object.
var envelopeVersion, envelopeKind, envelopeObject = path{1, 1}, path{1, 2}, path{2}

// errUndecodable never says more: a parser's message could quote a Secret.
var errUndecodable = errors.New("it does not decode as an object")

// Object is one stored object. Encode uses its Kind and its ObjectMeta as they are then.
type Object struct {
	Kind schema.GroupVersionKind
	metav1.ObjectMeta

	// Either message is set, to the protobuf of a built-in kind, or else text, to JSON.
	message, text []byte
}

// Decode reads a value of etcd's, which is not encrypted. The Object shares its memory, and a Copy does not.
func Decode(value []byte) (*Object, error) {
	o := &Object{}
	if encoded, isProtobuf := bytes.CutPrefix(value, []byte(protobufMagic)); isProtobuf {
		if raw := envelopeObject.all(encoded); len(raw) == 1 {
			o.Kind, o.message = schema.FromAPIVersionAndKind(envelopeVersion.text(encoded),
				envelopeKind.text(encoded)), raw[0]
		}
		if parts := metadata.all(o.message); len(parts) != 1 || o.Unmarshal(parts[0]) != nil {
			return nil, errUndecodable
		}
	} else {
		parts := gjson.GetManyBytes(value, "apiVersion", "kind", "metadata")
		o.Kind, o.text = schema.FromAPIVersionAndKind(parts[0].Str, parts[1].Str), value
		// The rules for Kubernetes' own kinds go by field number, and HyperShift stores those as protobuf.
		if json.Unmarshal([]byte(parts[2].Raw), &o.ObjectMeta) != nil || !strings.Contains(o.Kind.Group, ".") {
			return nil, errUndecodable
		}
	}
	if o.Kind.Kind == "" || o.Kind.Version == "" {
		return nil, errUndecodable
	}
	return o, nil
}

// IsProtobuf reports whether only an API server can spell all of its fields.
func (o *Object) IsProtobuf() bool { return o.message != nil }

// Encode returns what to send to an API server, and its content type.
func (o *Object) Encode() (body []byte, contentType string, err error) {
	if o.IsProtobuf() {
		envelope := runtime.Unknown{Raw: metadata.rewrite(o.message, func(old []byte) ([]byte, bool) {
			return encodeMetadata(&o.ObjectMeta, old), true
		})}
		envelope.APIVersion, envelope.Kind = o.Kind.ToAPIVersionAndKind()
		body, err = envelope.Marshal()
		return append([]byte(protobufMagic), body...), runtime.ContentTypeProtobuf, err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(o.text, &fields) != nil || fields == nil {
		return nil, "", errUndecodable
	}
	fields["apiVersion"], _ = json.Marshal(o.Kind.GroupVersion().String()) // a string always marshals
	if fields["metadata"], err = json.Marshal(o.ObjectMeta); err == nil {
		body, err = json.Marshal(fields)
	}
	return body, runtime.ContentTypeJSON, err
}

// encodeMetadata keeps the fields of the old encoding that our type lacks.
func encodeMetadata(meta *metav1.ObjectMeta, old []byte) []byte {
	encoded, _ := meta.Marshal() // generated code, which fails for no value
	fields, _ := fieldsOf(old)
	for _, f := range fields {
		if f.number > lastMetadataField {
			encoded = append(encoded, f.whole...)
		}
	}
	return encoded
}

// Copy returns an Object that can be changed without changing this one.
func (o *Object) Copy() *Object {
	return &Object{o.Kind, *o.DeepCopy(), bytes.Clone(o.message), bytes.Clone(o.text)}
}

// Is reports whether the object is of one of some kinds, each spelled as Kind or Kind.group.
func (o *Object) Is(kinds ...string) bool { return slices.Contains(kinds, o.Kind.GroupKind().String()) }

// The kinds that others ask for.
const (
	CRD    = "CustomResourceDefinition.apiextensions.k8s.io"
	Claim  = "PersistentVolumeClaim"
	Volume = "PersistentVolume"
)
