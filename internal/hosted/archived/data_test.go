package archived

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func TestNoValueIsKeptButAPossibleEncryptionKey(t *testing.T) {
	object := func(kind string) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": kind, "immutable": true, "metadata": map[string]any{"namespace": "shop", "name": "big"},
			"data": map[string]any{hypershift.AESKeyField: "c2hvcnQ=", "blob": "BULK"}, "binaryData": map[string]any{"more": "BULK"},
		}}
	}
	secret, configMap := object("Secret"), object("ConfigMap")
	for _, options := range []Options{{}, {Contents: true}} {
		inv, err := Load(func(visit archive.Visitor) (archive.Summary, error) {
			return archive.Read(bytes.NewReader(archivetest.Tarball(t, secret, configMap)), archive.DefaultLimits(), visit)
		}, options)
		if err != nil {
			t.Fatal(err)
		}
		facts := inv.Facts(ordering.IDOf(configMap))
		if kept := fmt.Sprint(inv.Facts(ordering.IDOf(secret)), facts); strings.Contains(kept, "BULK") || hypershift.String(inv.Object(ordering.IDOf(secret)), "data", hypershift.AESKeyField) != "c2hvcnQ=" {
			t.Errorf("%+v: kept %s", options, kept)
		}
		changed := object("ConfigMap")
		changed.Object["binaryData"] = map[string]any{"more": "other"}
		if options.Contents && (facts.ChangedFields(configMap) != nil || !slices.Equal(facts.ChangedFields(changed), []string{"binaryData"})) {
			t.Errorf("it differs from itself in %q, and from a changed one in %q", facts.ChangedFields(configMap), facts.ChangedFields(changed))
		}
	}
}
