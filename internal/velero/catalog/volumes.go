package catalog

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"

	"github.com/tidwall/gjson"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
)

// A side file of a few KB can unpack to gigabytes of values, and the plugin reads two of them.
// These limits leave room for about a million objects and 60,000 volumes.
const (
	maxSideFileBytes  = 64 << 20
	maxSideFileValues = 2_000_000
	maxSideFileList   = 100_000
)

// Volume is what Velero recorded about one volume of a backup. Velero's own
// type is internal to it.
type Volume struct {
	Namespace     string `json:"pvcNamespace"`
	Claim         string `json:"pvcName"`
	Method        string `json:"backupMethod"`
	Skipped       bool   `json:"skipped"`
	SkippedReason string `json:"skippedReason"`
	Result        string `json:"result"`

	CSI       volumeCopy `json:"csiSnapshotInfo"`
	Moved     volumeCopy `json:"snapshotDataMovementInfo"`
	Native    volumeCopy `json:"nativeSnapshotInfo"`
	PodVolume volumeCopy `json:"pvbInfo"`
}

type volumeCopy struct {
	Handle   string `json:"snapshotHandle"`
	Uploader string `json:"uploaderType"`
	Mover    string `json:"dataMover"`
}

// Handle identifies the copy of the volume's data. It is empty if there is none.
func (v Volume) Handle() string {
	for _, handle := range []string{v.Moved.Handle, v.PodVolume.Handle, v.Native.Handle, v.CSI.Handle} {
		if handle != "" && handle != "unknown" {
			return handle
		}
	}
	return ""
}

// Problem says why the backup lacks the volume's data, or is empty.
func (v Volume) Problem() string {
	switch {
	case v.Skipped:
		return "Velero skipped it (" + cmp.Or(v.SkippedReason, "no reason given") + ")"
	case v.Result == "failed":
		return "its " + cmp.Or(v.Method, "backup") + " failed"
	case v.Result != "succeeded" && v.Handle() == "":
		return "its " + cmp.Or(v.Method, "backup") + " left no snapshot"
	}
	return ""
}

// decodeSideFile reads one of the .json.gz files that lie beside a tarball.
func decodeSideFile[T any](in io.ReadCloser) (T, error) {
	defer in.Close()
	var value T
	plain, err := gzip.NewReader(in)
	if err != nil {
		return value, err
	}
	data, err := io.ReadAll(io.LimitReader(plain, maxSideFileBytes+1))
	if err != nil {
		return value, err
	}
	if len(data) > maxSideFileBytes || bytes.Count(data, []byte(",")) > maxSideFileValues ||
		gjson.GetBytes(data, "#").Int() > maxSideFileList {
		return value, fmt.Errorf("a file beside the tarball is too large to read: %w", archive.ErrLimit)
	}
	err = json.Unmarshal(data, &value)
	return value, err
}
