package cluster

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/vmware-tanzu/velero/pkg/itemoperation"
	"github.com/vmware-tanzu/velero/pkg/util/results"
)

// files reads what Velero stored for one backup or restore. All their keys
// start with stem.
type files struct {
	store *Store
	stem  string
}

// Log returns the log that "velero backup logs" or "velero restore logs" shows.
func (f files) Log(t T) string {
	t.Helper()
	return string(gunzip(t, f.store.Get(t, f.stem+"-logs.gz")))
}

var installed = regexp.MustCompile(`could not restore, (CustomResourceDefinition|PriorityClass).* already exists`)

// Warnings returns the warnings that "velero describe" shows, less the one
// that Velero gives for each CRD or PriorityClass that the destination already has.
func (f files) Warnings(t T) []string {
	t.Helper()
	return slices.DeleteFunc(f.results(t, "warnings"), installed.MatchString)
}

// Errors returns the errors that "velero describe" shows. The error of an
// asynchronous operation may be in Operations only.
func (f files) Errors(t T) []string {
	t.Helper()
	return f.results(t, "errors")
}

func (f files) results(t T, severity string) []string {
	t.Helper()
	var all map[string]results.Result
	f.decode(t, "-results.gz", &all)
	result := all[severity]
	messages := slices.Concat(result.Velero, result.Cluster)
	for _, namespace := range slices.Sorted(maps.Keys(result.Namespaces)) {
		messages = append(messages, result.Namespaces[namespace]...)
	}
	return messages
}

// Failures returns every error, those of operations too, from whichever files exist.
func (f files) Failures(t T) []string {
	t.Helper()
	var messages []string
	keys := f.store.List(t, f.stem)
	if slices.Contains(keys, f.stem+"-results.gz") {
		messages = f.Errors(t)
	}
	if slices.Contains(keys, f.stem+"-itemoperations.json.gz") {
		var operations []struct{ Status itemoperation.OperationStatus }
		f.decode(t, "-itemoperations.json.gz", &operations)
		for _, operation := range operations {
			if operation.Status.Error != "" {
				messages = append(messages, "operation: "+operation.Status.Error)
			}
		}
	}
	return messages
}

func (f files) explain(t T) string { return strings.Join(f.Failures(t), "\n") }

func (f files) decode(t T, suffix string, into any) {
	t.Helper()
	Must(t, json.Unmarshal(gunzip(t, f.store.Get(t, f.stem+suffix)), into))
}

func gunzip(t T, compressed []byte) []byte {
	t.Helper()
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	Must(t, err)
	content, err := io.ReadAll(reader)
	Must(t, err)
	return content
}
