package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// WriteJSON prints a value as JSON that is safe to show on a terminal.
func WriteJSON[Value any](out io.Writer, value Value) error {
	var raw, safe bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// JSON lets the 8-bit control codes through, and terminals obey them.
	for _, char := range raw.String() {
		if char == '\n' || unicode.IsPrint(char) {
			safe.WriteRune(char)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, char) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := safe.WriteTo(out)
	return err
}

// WriteManifest prints an object as a YAML document. Its own type would print an empty
// status, over which GitOps and Velero would fight.
func WriteManifest[Spec any](out io.Writer, kind metav1.TypeMeta, metadata metav1.ObjectMeta, spec Spec) error {
	return WriteDocument(out, struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta `json:"metadata"`
		Spec            Spec              `json:"spec"`
	}{kind, metadata, spec})
}

// WriteDocument prints a value as one YAML document of several.
func WriteDocument[Value any](out io.Writer, value Value) error {
	text, err := yaml.Marshal(value)
	if err == nil {
		_, err = fmt.Fprintf(out, "---\n%s", text)
	}
	return err
}
