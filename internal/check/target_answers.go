package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// The API server tells these answers apart in its message alone.

var unknownField = regexp.MustCompile(`unknown field "([^"]+)"`)

func unknownFields(err error) (paths []string) {
	if apierrors.IsBadRequest(err) && strings.Contains(err.Error(), "strict decoding error") {
		for _, match := range unknownField.FindAllStringSubmatch(err.Error(), -1) {
			paths = append(paths, match[1])
		}
	}
	return paths
}

func isLackOfRights(answer *apierrors.StatusError) bool {
	return apierrors.IsForbidden(answer) && strings.Contains(answer.Error(), "cannot create resource")
}

// isAgainstSchema is false for a webhook's or a policy's "invalid", which does not begin with the kind.
func isAgainstSchema(answer *apierrors.StatusError, obj *unstructured.Unstructured) bool {
	return (apierrors.IsInvalid(answer) || apierrors.IsBadRequest(answer)) &&
		strings.HasPrefix(answer.Error(), obj.GetKind())
}

// isFinal reports whether a denial would stand once the other objects are restored. A webhook may
// look up the cluster of a pool or a Machine, but a policy sees only the object and its namespace.
func isFinal(answer *apierrors.StatusError, id ordering.ID, sent *unstructured.Unstructured) bool {
	says := func(text string) bool { return strings.Contains(answer.Error(), text) }
	if id.GroupResource == hypershift.HostedClusters {
		return says("ValidatingAdmissionPolicy") || says("webhook") && !says("does not support dry run")
	}
	return says("ValidatingAdmissionPolicy") && sent.GetNamespace() == id.Namespace
}

// values returns each value in an object that is not empty, by its path as the API server spells it.
func values(obj *unstructured.Unstructured) map[string]string {
	found := map[string]string{}
	var walk func(path string, value gjson.Result)
	walk = func(path string, value gjson.Result) {
		switch {
		case value.IsArray():
			for i, element := range value.Array() {
				walk(fmt.Sprintf("%s[%d]", path, i), element)
			}
		case value.IsObject():
			for key, field := range value.Map() {
				walk(path+"."+key, field)
			}
		case value.String() != "":
			found[path[1:]] = value.String()
		}
	}
	text, _ := obj.MarshalJSON() // it was JSON
	walk("", gjson.ParseBytes(text))
	return found
}

// withValues returns the paths at or below which an object has a value. An empty field is no loss.
func withValues(obj *unstructured.Unstructured, paths []string) []string {
	set := slices.Collect(maps.Keys(values(obj)))
	return slices.DeleteFunc(paths, func(path string) bool {
		return !slices.ContainsFunc(set, func(at string) bool {
			return strings.HasPrefix(at+".", path+".") || strings.HasPrefix(at, path+"[")
		})
	})
}

// word is a value such as a name, an enum or a version, which cannot be a URL or a document.
var word = regexp.MustCompile(`^[\w.-]{0,63}$`)

// withoutValues takes an object's values, but for plain words, out of the API server's
// message. A proxy's URL or an ignition config can hold a password.
func withoutValues(message string, obj *unstructured.Unstructured) string {
	byPath := values(obj)
	delete(byPath, "apiVersion")
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) }
	for _, value := range slices.SortedFunc(maps.Values(byPath), longestFirst) {
		if word.MatchString(value) || len(value) < 4 {
			continue
		}
		asJSON, _ := json.Marshal(value) // a string has a JSON form
		for _, form := range []string{string(asJSON), strconv.Quote(value), value} {
			message = strings.ReplaceAll(message, form, "(not shown)")
		}
	}
	return message
}
