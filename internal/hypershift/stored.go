package hypershift

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Decode reads JSON that some release of this plugin has stored, of a format up to newest.
// version points into the value. what names it in an error, and ifDamaged is the remedy for damage.
func Decode[Value any](text string, into *Value, version *int, newest int, what, ifDamaged string) (*Value, error) {
	if err := json.Unmarshal([]byte(text), into); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); %s", what, err, ifDamaged)
	}
	if *version > newest {
		return nil, fmt.Errorf("%s has format %d, and this build reads up to %d; upgrade the plugin", what,
			*version, newest)
	}
	return into, nil
}

// DescribeAnnotation names an object's annotation in a message.
func DescribeAnnotation(obj metav1.Object, key string) string {
	return "the annotation " + key + " on " + obj.GetNamespace() + "/" + obj.GetName()
}
